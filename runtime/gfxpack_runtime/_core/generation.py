"""Iterators of tokens. The C core generates them; this decides who has which slot of the cache."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

import numpy as np

from gfxpack_runtime._core.library import call, core, failure
from gfxpack_runtime._errors import ContextFullError, Error, UsageError
from gfxpack_runtime._types import Array

if TYPE_CHECKING:
    from gfxpack_runtime._core.context import Context

Ending = Literal["stop_token", "max_tokens", "context", "closed"]


@dataclass(frozen=True)
class GenerationInfo:
    """What a language model takes, and how it samples unless it is told otherwise.

    `max_source` is 0 unless the model has an encoder, and `sample_rate` unless that takes audio.
    """

    context: int
    sequences: int
    vocabulary: int
    max_source: int
    sample_rate: int
    stop_tokens: tuple[int, ...]
    start_tokens: tuple[int, ...]
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float

    @classmethod
    def _of(cls, model: Any) -> Self | None:
        _, lib = core()
        if not (info := lib.gfxpack_model_generation(model)):
            return None
        sizes = info.context, info.sequences, info.vocabulary, info.max_source, info.sample_rate
        stop, start = (tuple(_as_array(x).tolist()) for x in (info.stop_tokens, info.start_tokens))
        own = info.sampling
        return cls(
            *sizes, stop, start, own.temperature, own.top_k, own.top_p, own.repetition_penalty
        )


def require_generation(info: GenerationInfo | None) -> GenerationInfo:
    if info is None:
        raise UsageError(
            "this bundle does not generate tokens; build one that does from a language model's "
            "folder or GGUF file."
        )
    return info


class Settings(TypedDict, total=False):
    """The keywords of `generate`."""

    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop_tokens: Iterable[int] | None
    start_tokens: Iterable[int] | None


def whole_number(name: str, value: object, bits: int = 63) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**bits:
        raise UsageError(
            f"{name} must be a whole number from 0 to 2^{bits} - 1, not {value!r:.80}."
        )
    return int(value)


def _real_number(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise UsageError(f"{name} must be a number, not {value!r:.80}.")
    return float(value)


def _as_array(ids: Any) -> Array:
    ffi, _ = core()
    return np.frombuffer(ffi.buffer(ids.ids, 4 * ids.count) if ids.count else b"", np.int32)


def cached_ids(context: Any, slot: int) -> Array:
    """A view that lasts until the next call on the context."""
    _, lib = core()
    return _as_array(lib.gfxpack_context_tokens(context, slot))


def _vector(name: str, values: Any, kinds: str, wanted: str) -> Array:
    """A list or an array, which may be a batch of one."""
    if isinstance(values, str | bytes):
        raise UsageError(f"{name} must be {wanted}; gfxpack_runtime.text takes text.")
    try:
        array = np.asarray(
            list(values) if isinstance(values, Iterator | set | frozenset) else values
        )
    except (ValueError, TypeError):
        array = np.asarray(None)
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise UsageError(f"{name} must be {wanted}, not {values!r:.80}.")
    return array


def _ids(name: str, values: Any, vocabulary: int) -> Array:
    array = _vector(name, values, "iu", "one list of token ids")
    if len(outside := np.flatnonzero((array < 0) | (array >= vocabulary))):
        raise Error(
            f"{name} has the id {array[outside[0]]} at index {outside[0]}, "
            f"outside the vocabulary of 0..{vocabulary - 1}."
        )
    return array.astype(np.int32)


def _samples(values: Any) -> Array:
    array = _vector("the source", values, "f", "one channel of audio, as floats from -1 to 1")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32)
    if not np.isfinite(array).all():
        raise Error("the audio has a NaN or an infinity.")
    return array


@dataclass(frozen=True)
class Request:
    """What `generate` was asked, with the bundle's defaults filled in."""

    info: GenerationInfo
    source: Array | None
    """The encoder's input, if the model has an encoder."""
    first: Array
    """The tokens that the generated ones follow."""
    max_tokens: int | None
    sampling: dict[str, float]
    stop_tokens: Array
    seed: int | None

    @classmethod
    def of(
        cls,
        model: Any,
        ids: Any,
        max_tokens: int | None,
        temperature: float | None,
        given: Settings,
    ) -> Self:
        if unknown := given.keys() - Settings.__annotations__.keys():
            raise TypeError(f"generate() got an unexpected keyword argument {min(unknown)!r}")
        info = require_generation(GenerationInfo._of(model))

        def setting(name: str) -> Any:
            value = temperature if name == "temperature" else given.get(name)
            return getattr(info, name) if value is None else value

        source = None
        first = _samples(ids) if info.sample_rate else _ids("the prompt", ids, info.vocabulary)
        if info.max_source:
            source, first = first, _ids("start_tokens", setting("start_tokens"), info.vocabulary)
        elif given.get("start_tokens") is not None:
            raise UsageError("this model has no encoder, so start tokens belong in the prompt.")
        reals = ("temperature", "top_p", "repetition_penalty")
        sampling = {name: _real_number(name, setting(name)) for name in reals}
        seed = given.get("seed")
        return cls(
            info,
            source,
            first,
            None if max_tokens is None else whole_number("max_tokens", max_tokens),
            sampling | {"top_k": whole_number("top_k", setting("top_k"))},
            _ids("stop_tokens", setting("stop_tokens"), info.vocabulary),
            None if seed is None else whole_number("seed", seed, 64),
        )

    def start(self, context: Any, slot: int, tokens: Array) -> None:
        """`tokens` are the first ones, and any that were generated before."""
        ffi, lib = core()

        def ids(array: Array) -> Any:
            return ffi.new("gfxpack_ids *", [ffi.from_buffer("int32_t[]", array), len(array)])

        generated = len(tokens) - len(self.first)
        fields = {
            "struct_size": ffi.sizeof("gfxpack_request"),
            "max_tokens": self.max_tokens - generated if self.max_tokens else 0,
            "sampling": ffi.new("gfxpack_sampling *", self.sampling),
            "stop_tokens": ids(self.stop_tokens),
            "seed": ffi.NULL if self.seed is None else ffi.new("uint64_t *", self.seed),
        }
        if self.source is None:
            fields["prompt"] = ids(tokens)[0]
        elif self.info.sample_rate:
            samples = ffi.from_buffer("float[]", self.source)
            fields |= {"samples": samples, "sample_count": len(self.source)}
        else:
            fields["prompt"] = ids(self.source)[0]
        if self.source is not None:
            fields["start_tokens"] = ids(tokens)
        call(lib.gfxpack_generate, context, slot, ffi.new("gfxpack_request *", fields))


class Slots:
    """Which iterator has each slot of a context, from the least recently used on."""

    def __init__(self) -> None:
        self._owners: dict[int, weakref.ref[Tokens]] = {}

    def owners(self) -> "dict[int, Tokens]":
        return {slot: owner for slot, ref in self._owners.items() if (owner := ref()) is not None}

    def release(self, slot: int) -> None:
        self._owners.pop(slot, None)

    def give(self, slot: int, owner: "Tokens") -> None:
        self.release(slot)
        self._owners[slot] = weakref.ref(owner)

    def choose(self, context: Any, count: int, tokens: Array) -> int:
        """The free slot with the longest prefix of the tokens. Among equals, the emptiest.

        If none is free, the least recently used.
        """

        def merit(slot: int) -> tuple[int, int]:
            cached = cached_ids(context, slot)
            differences = np.flatnonzero(cached[: len(tokens)] != tokens[: len(cached)])
            shared = differences[0] if len(differences) else min(len(cached), len(tokens))
            return int(shared), -len(cached)

        taken = self.owners()
        free = [slot for slot in range(count) if slot not in taken]
        return max(free, key=merit) if free else next(iter(taken))


class Tokens(Iterator[int]):
    """The tokens of one sequence. See `Context.generate`.

    Attributes:
        ending: None while it goes on; then "stop_token", "max_tokens", "context" or "closed".
        reused: How many tokens of the prompt the cache held already.
    """

    def __init__(self, context: "Context", request: Request) -> None:
        ffi, _ = core()
        self._context, self._request = context, request
        self._generated: list[int] = []
        self._yielded = 0
        self._last: Ending | None = None  # Becomes `ending` once every token has been yielded.
        self._numbers = ffi.new("size_t[]", request.info.sequences)
        self._results = ffi.new("int32_t[]", request.info.sequences)
        self._error = ffi.new("gfxpack_error *")
        self.ending: Ending | None = None
        self.reused = self._take_slot()
        if request.max_tokens == 0:
            self._end("max_tokens")

    def __next__(self) -> int:
        with self._context._lock:
            if self._is_waiting():
                self._advance()
            if self.ending:
                raise StopIteration
            if self._yielded < len(self._generated):
                self._yielded += 1
                return self._generated[self._yielded - 1]
            self.ending = self._last
        if self.ending == "context":
            info = self._request.info
            advice = (
                "the model may be repeating itself. Name the language, or set a repetition penalty"
                if info.sample_rate
                else "shorten the prompt, or build with a larger --context"
            )
            raise ContextFullError(f"the context of {info.context} tokens is full; {advice}.")
        raise StopIteration

    def close(self) -> None:
        """Ends the sequence, and leaves its slot to others. Dropping the iterator does so too."""
        with self._context._lock:
            self.ending = self.ending or "closed"
            self._end(self.ending)

    def _is_waiting(self) -> bool:
        return not self._last and self._yielded == len(self._generated)

    def _has_slot(self) -> bool:
        return self._context._slots.owners().get(self._slot) is self

    def _end(self, ending: Ending) -> None:
        self._last = ending
        if self._has_slot():
            self._context._slots.release(self._slot)

    def _take_slot(self) -> int:
        """Starts the sequence, or goes on with it where another has had the slot since."""
        handle, slots = self._context._open_handle(), self._context._slots
        tokens = np.concatenate([self._request.first, np.array(self._generated, np.int32)])
        self._slot = slots.choose(handle, self._request.info.sequences, tokens)
        slots.release(self._slot)
        self._request.start(handle, self._slot, tokens)
        slots.give(self._slot, self)
        return len(cached_ids(handle, self._slot))

    def _advance(self) -> None:
        """Generates a token, in a batch with every sequence that has yielded all of its own."""
        if not self._has_slot():
            self._take_slot()
        batch = [each for each in self._context._slots.owners().values() if each._is_waiting()]
        try:
            self._step(batch)
        except Error:
            if len(batch) == 1:
                raise
            self._take_slot()  # The failure may have been another sequence's.
            self._step([self])

    def _step(self, batch: "list[Tokens]") -> None:
        _, lib = core()
        handle, slots = self._context._open_handle(), self._context._slots
        # A sequence gets its slot back only once its token is noted. After an exception, it
        # therefore starts again from the tokens that it has.
        for row, each in enumerate(batch):
            self._numbers[row] = each._slot
            slots.release(each._slot)
        arguments = self._numbers, self._results, len(batch), self._error
        if status := lib.gfxpack_next_tokens(handle, *arguments):
            raise failure(status, self._error)
        for row, each in enumerate(batch):
            each._note(self._results[row])
            if not each._last:
                slots.give(each._slot, each)

    def _note(self, token: int) -> None:
        """The core would report a limit only in the next call, so limits are checked here."""
        if token < 0:
            self._last = "stop_token"
            return
        self._generated.append(token)
        if len(self._generated) == self._request.max_tokens:
            self._last = "max_tokens"
        elif len(self._request.first) + len(self._generated) > self._request.info.context:
            self._last = "context"
