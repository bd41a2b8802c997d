"""A model's folder, which remembers each file that is read from it."""

from __future__ import annotations

import json
import os
from itertools import chain
from pathlib import Path
from typing import Any

from gfxpack._errors import Error
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._ir.stored import SourceFile

CONFIG = "config.json"
ADAPTER = "adapter_config.json"
MOST_TEXT_BYTES = 100 << 20
_MOST_NESTING = 64


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[SourceFile, None] = {}

    def __contains__(self, name: str) -> bool:
        """A broken link counts, so that reading it is an error rather than a silent omission."""
        return os.path.lexists(self.path / name)

    def file(self, name: str) -> SourceFile:
        """Links are followed, since the Hub's cache is made of them."""
        file = SourceFile.at(self.path / name)
        if not file.path.is_file():
            raise Error(f"'{self.path / name}' is not a regular file.")
        self.files[file] = None
        return file

    def text(self, name: str) -> str:
        file = self.file(name)
        if file.size > MOST_TEXT_BYTES:
            raise Error(f"'{self.path / name}' is over {MOST_TEXT_BYTES >> 20} MiB.")
        with file.opened() as opened:
            data = opened.readall()
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Error(f"'{self.path / name}' is not UTF-8.") from None

    def table(self, name: str) -> dict[str, Any]:
        return parse_table(self.text(name), f"'{self.path / name}'")

    def config(self, name: str = CONFIG) -> Config:
        if name not in self:
            raise Error(
                f"'{self.path}' is a directory with no {name}. Give a model's file, or a folder "
                "that transformers or TensorFlow saved."
            )
        return Config(self.table(name), self.path / name)


def parse_table(text: str | bytes, subject: str) -> dict[str, Any]:
    too_deep = Error(f"{subject} is nested too deeply: the limit is {_MOST_NESTING} levels.")
    try:
        table = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Error(f"{subject} is not JSON: {error}.") from None
    if not isinstance(table, dict):
        raise Error(f"{subject} is not a JSON object.")
    level: list[Any] = [table]
    for _ in range(_MOST_NESTING):
        members = chain.from_iterable(x.values() if type(x) is dict else x for x in level)
        level = [x for x in members if type(x) in (dict, list)]
    if level:
        raise too_deep
    return table
