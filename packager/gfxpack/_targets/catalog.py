"""Finds target files, by the name of a GPU, a product or a group, or by path."""

import functools
import os
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gfxpack._errors import UsageError
from gfxpack._targets.names import Names, search_key
from gfxpack._targets.schema import target_from_table
from gfxpack._targets.tables import InvalidTableError, require_one_of
from gfxpack._targets.target import Target

AVX2, AVX512 = "cpu", "cpu-avx512"
"""The two targets for x86-64. Asking for the first by its name gives both, and a load chooses."""

_MAX_FILE_BYTES = 1 << 20


def resolve(name_or_path: str | os.PathLike[str]) -> Target:
    """The target with this name or product name, in any letter case, or in this TOML file."""
    first, *others = _named(name_or_path)
    if others:
        raise UsageError(
            f"{name_or_path!r} is a group of targets, and only one will do here; "
            f"choose from {', '.join(each.name for each in (first, *others))}."
        )
    return first


def expand(name_or_path: str | os.PathLike[str]) -> tuple[Target, ...]:
    """As `resolve`, but also takes the name of a group."""
    is_x86 = isinstance(name_or_path, str) and name_or_path.strip().lower() == AVX2
    return (resolve(AVX2), resolve(AVX512)) if is_x86 else _named(name_or_path)


def target_names(given: Iterable[str], own: Sequence[str]) -> list[str]:
    """The names that values of `--target` stand for, in a bundle whose targets are `own`.

    A group gives only its members that the bundle has, if it has any.
    """
    names = []
    for text in given:
        # A bundle's own name needs no lookup, since its target file may not be at hand.
        found = [text] if text in own and text != AVX2 else [x.name for x in expand(text)]
        names += [name for name in found if name in own] or found
    return names


def alone(name: str) -> str:
    """How to ask for just the target of this name."""
    return "AVX2" if name == AVX2 else name


def _named(name_or_path: str | os.PathLike[str]) -> tuple[Target, ...]:
    text = os.fspath(name_or_path)
    looks_like_path = text.lower().endswith(".toml") or Path(text).parent.name
    if looks_like_path or not isinstance(name_or_path, str):
        return (_load(Path(text)),)
    # Drivers append modes to a name, as in ":sramecc+:xnack-". Our code runs in all of them.
    name = text.partition(":")[0]
    if file := _files().get(search_key(name)):
        return (_load_packaged(file),)
    if group := groups().get(search_key(name)):
        return group
    names = Names(all_targets())
    if target := names.find(name):
        return (target,)
    if Path(text).is_file():
        return (_load(Path(text)),)
    hint = "."
    if nearest := names.nearest(name):
        name, target = nearest
        hint = f"; did you mean '{name}'" + ("?" if name == target.name else f" ({target.name})?")
    raise UsageError(
        f"unknown target {text!r}{hint}\n"
        "  `gfxpack targets` lists the known ones, and --target FILE.toml adds another."
    )


def own_table(name_or_path: str) -> dict[str, Any]:
    """What the target's own file says, without its family's."""
    target = resolve(name_or_path)
    return _read(
        _files()[search_key(target.name)] if target in all_targets() else Path(name_or_path)
    )


def groups() -> dict[str, tuple[Target, ...]]:
    """Each family of GPUs by its name, and every AMD GPU as "all"."""
    gpus = [target for target in all_targets() if not target.is_cpu]
    families = {gpu.family: tuple(x for x in gpus if x.family == gpu.family) for gpu in gpus}
    return families | {"all": tuple(x for x in gpus if x.backend == "amdgcn")}


@functools.cache
def all_targets() -> tuple[Target, ...]:
    """Every target that ships with gfxpack, GPUs first, and oldest first within each backend."""
    targets = map(_load_packaged, _files().values())
    return tuple(sorted(targets, key=lambda x: (x.is_cpu, x.backend, len(x.name), x.name)))


def data_folder() -> Path:
    """Where the target files are: in the installed package, or at the root of a checkout."""
    here = Path(__file__).resolve().parent
    return here / "data" if (here / "data").is_dir() else here.parents[2] / "targets"


@functools.cache
def _files() -> dict[str, Path]:
    return {search_key(path.stem): path for path in data_folder().glob("*.toml")}


@functools.cache
def _load_packaged(path: Path) -> Target:
    return _load(path)


def _load(path: Path) -> Target:
    try:
        table = _read(path)
        families = {each.stem: each for each in sorted(data_folder().glob("families/*.toml"))}
        if "family" not in table:
            raise InvalidTableError(f"it does not give 'family' (one of {', '.join(families)})")
        require_one_of(table["family"], families, "family")
        return target_from_table(_overlay(_read(families[table["family"]]), table))
    except InvalidTableError as fault:
        raise UsageError(f"target file '{path}': {fault}.") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InvalidTableError(f"it is larger than the limit of {_MAX_FILE_BYTES >> 20} MiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InvalidTableError(f"it cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise InvalidTableError("it is not UTF-8 text, as TOML must be") from None
    except RecursionError:
        raise InvalidTableError("its values are nested too deeply") from None
    except ValueError as error:
        raise InvalidTableError(f"it is not valid TOML: {error}") from None


def _overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key and other values replace. New keys go first, as the best do."""
    merged = {key: value for key, value in changes.items() if key not in base}
    for key, inherited in base.items():
        value = changes.get(key, inherited)
        both_tables = isinstance(inherited, dict) and isinstance(value, dict)
        merged[key] = _overlay(inherited, value) if both_tables else value
    return merged
