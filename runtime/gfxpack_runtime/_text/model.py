"""A language model that takes and gives text."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from typing import Any, Unpack

import numpy as np

from gfxpack_runtime._core.context import Context
from gfxpack_runtime._core.generation import (
    Ending,
    Settings,
    Tokens,
    require_generation,
    whole_number,
)
from gfxpack_runtime._core.model import Model
from gfxpack_runtime._errors import ContextFullError, Error, UsageError
from gfxpack_runtime._text import templates
from gfxpack_runtime._text.audio import read_audio, windows
from gfxpack_runtime._text.extra import library

Message = Mapping[str, Any]
TASKS = "transcribe", "translate"
_LEAD_IN_TOKENS = 16
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class TextSettings(Settings, total=False):
    """The keywords of `Context.generate`. The defaults are no limit and the bundle's sampling."""

    max_tokens: int | None
    temperature: float | None


@contextmanager
def _tokenizer_errors(problem: str) -> Iterator[None]:
    """The library raises plain exceptions, and for a panic a BaseException that it hides."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise Error(f"the bundle's tokenizer {problem}: {str(error)!r:.200}") from None


class TextModel:
    """Uses a model's own tokenizer and chat template. It generates in `context`, if given."""

    def __init__(self, model: Model, context: Context | None = None) -> None:
        self._info = require_generation(model.generation)
        self._runner = context or model
        self._special = model.texts
        self._template = self._special.pop("chat_template", None)
        self._languages = self._special.pop("languages", "").split()
        if not (description := self._special.pop("tokenizer", None)):
            raise Error("this bundle has no tokenizer; build it from a folder with tokenizer.json.")
        tokenizers = library("tokenizers")
        with _tokenizer_errors("cannot be read"):
            self._tokenizer = tokenizers.Tokenizer.from_str(description)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        self._hidden = {number for number, token in added.items() if token.special}

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text. A token that begins every text is not added a second time."""
        if not isinstance(text, str):
            raise UsageError(f"a prompt must be a str, not {text!r:.80}.")
        try:
            text.encode()
        except UnicodeError as error:
            raise UsageError(f"the text is not valid Unicode: {error}.") from None
        with _tokenizer_errors("cannot encode the text"):
            encoding = self._tokenizer.encode(text, add_special_tokens=add_special_tokens)
        ids = list(encoding.ids)
        is_doubled = encoding.special_tokens_mask[:2] == [1, 0] and ids[0] == ids[1]
        return ids[1:] if is_doubled else ids

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these ids, without special tokens."""
        numbers = [whole_number("a token's id", each, 32) for each in ids]
        with _tokenizer_errors("cannot decode the tokens"):
            return str(self._tokenizer.decode(numbers))

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        """The prompt for the next reply, as transformers' `apply_chat_template` writes it."""
        if not self._template:
            raise UsageError("this model has no chat template; use generate with a plain prompt.")
        usual = {"add_generation_prompt": True, "tools": None, "documents": None}
        variables = self._special | usual | variables | {"messages": messages}
        return templates.render(self._template, variables)

    def generate(self, prompt: str, **settings: Unpack[TextSettings]) -> "TextStream":
        """What follows a prompt, or an encoder-decoder's output for it."""
        if self._info.sample_rate:
            raise UsageError("this model takes audio, not text.")
        ids = self.encode(prompt)
        return self._stream([ids], settings, lead_in=() if self._info.max_source else ids)

    def chat(
        self, messages: Sequence[Message] | str, **settings: Unpack[TextSettings]
    ) -> "TextStream":
        """The reply to messages with a `role` and a `content`, or to what `render` made of them."""
        prompt = messages if isinstance(messages, str) else self.render(messages)
        return self._stream([self.encode(prompt, add_special_tokens=False)], settings)

    def transcribe(
        self,
        audio: Any,
        *,
        language: str | None = None,
        task: str | None = None,
        **settings: Unpack[TextSettings],
    ) -> "TextStream":
        """The text for a sound file, or for samples at the model's rate. Long audio is cut at
        pauses, and the settings apply to each piece.

        Args:
            language: The code of the one that is spoken, such as "de".
            task: "transcribe", or "translate" for a text in English.
        """
        if not (rate := self._info.sample_rate):
            raise UsageError("this model takes text, not audio.")
        if language is not None or task is not None:
            if settings.get("start_tokens") is not None:
                raise UsageError("give either start tokens, or a language and a task.")
            settings["start_tokens"] = self._start_tokens(language, task)
        samples = (
            read_audio(audio, rate) if isinstance(audio, str | PathLike) else np.asarray(audio)
        )
        is_plain = samples.ndim == 1 and samples.dtype.kind == "f"
        pieces = windows(samples, self._info.max_source, rate) if is_plain else [samples]
        return self._stream(pieces, settings)

    def _start_tokens(self, language: str | None, task: str | None) -> list[int]:
        """Whisper starts with a first token, the language, the task, and then any others."""
        if task not in (None, *TASKS):
            raise UsageError(f"the task must be {' or '.join(TASKS)}, not {task!r:.80}.")
        if not self._languages or len(self._info.start_tokens) < 2:
            if language not in (None, "en") or task == "translate":
                raise UsageError(
                    "this model has no languages to choose from, and cannot translate."
                )
            return list(self._info.start_tokens)
        if language not in (None, *self._languages):
            known = ", ".join(self._languages)
            raise UsageError(f"the model has no language {language!r:.80}; it has {known}.")
        first, spoken, *rest = self._info.start_tokens
        if rest and rest[0] in map(self._token, TASKS):
            usual = rest.pop(0)
        else:
            usual = self._token(TASKS[0])
        spoken = self._token(language) if language else spoken
        return [first, spoken, self._token(task) if task else usual, *rest]

    def _token(self, name: str) -> int:
        if (number := self._tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise Error(f"the bundle's tokenizer has no token <|{name}|>.")
        return int(number)

    def _stream(
        self, prompts: Iterable[Any], settings: TextSettings, lead_in: Sequence[int] = ()
    ) -> "TextStream":
        chosen: dict[str, Any] = {"max_tokens": None, "temperature": None, **settings}
        runs = (self._runner.generate(prompt, **chosen) for prompt in prompts)
        # The first starts now, so that a bad request fails here.
        return TextStream(self, chain([next(runs)], runs), lead_in[-_LEAD_IN_TOKENS:])


class _Detokenizer:
    """A token's text depends on its neighbours: a space may be dropped at the start of a text, and
    a character may span tokens. So new tokens are decoded behind the last ones that gave text."""

    def __init__(self, model: TextModel, lead_in: Sequence[int]) -> None:
        self._model = model
        self._shown = [token for token in lead_in if token not in model._hidden]
        self._held: list[int] = []

    def add(self, token: int) -> str:
        if token not in self._model._hidden:
            self._held.append(token)
        if not (text := self.rest()) or text.endswith(_UNFINISHED):
            return ""
        self._shown, self._held = self._held, []
        return text

    def rest(self) -> str:
        before, both = map(self._model.decode, (self._shown, self._shown + self._held))
        return both[len(before) :] if both.startswith(before) else self._model.decode(self._held)


class TextStream(Iterator[str]):
    """Pieces of text as they are generated, each of whole characters.

    Attributes:
        ids: The tokens so far.
        ending: As that of `Tokens`.
        prompt_tokens, reused: The length of the prompt, and how much of it was in the cache.
        prompt_seconds: The time until the first token, which includes an encoder's.
    """

    def __init__(self, model: TextModel, runs: Iterator[Tokens], lead_in: Sequence[int]) -> None:
        self.ids: list[int] = []
        self.ending: Ending | None = None
        self.prompt_tokens = self.reused = 0
        self.prompt_seconds = 0.0
        self._steps, self._step_seconds = 0, 0.0
        self._pieces = filter(None, self._texts(model, runs, lead_in))

    def __next__(self) -> str:
        return next(self._pieces)

    @property
    def tokens_per_second(self) -> float:
        """The rate after the first token, if any followed. It includes the caller's own time."""
        seconds = self._step_seconds or self.prompt_seconds
        return max(self._steps, 1) / seconds if seconds else 0.0

    def _texts(
        self, model: TextModel, runs: Iterator[Tokens], lead_in: Sequence[int]
    ) -> Iterator[str]:
        """A window of audio that fills the context is reported after those that follow it."""
        full = None
        for tokens in runs:
            try:
                yield from self._text(tokens, _Detokenizer(model, lead_in))
            except ContextFullError as error:
                full = error
        if full:
            self.ending = "context"
            raise full

    def _text(self, tokens: Tokens, detokenizer: _Detokenizer) -> Iterator[str]:
        self.prompt_tokens += len(tokens._request.first)
        self.reused += tokens.reused
        last, count = time.perf_counter(), 0
        try:
            for count, token in enumerate(tokens, start=1):
                before, last = last, time.perf_counter()
                if count == 1:
                    self.prompt_seconds += last - before
                else:
                    self._steps += 1
                    self._step_seconds += last - before
                self.ids.append(token)
                yield detokenizer.add(token)
        except ContextFullError:
            yield detokenizer.rest()
            raise
        finally:
            self.ending = tokens.ending
        if not count:
            self.prompt_seconds += time.perf_counter() - last
        yield detokenizer.rest()
