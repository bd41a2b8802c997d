"""Combines one word from each thread of a block, so that all of them can take the same branch."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import WORD_BYTES
from gfxpack._ir import dtypes


def block_reduce(
    code: Thread, combine: Callable[[Value, Value], Value], word: Value, start: int
) -> Value:
    """It overwrites LDS from `start` on, which may be in use until now and again right after."""
    for bit in range(code.wave_size.bit_length() - 1):
        word = combine(word, code.shuffle(word, 1 << bit))
    if (waves := code.threads // code.wave_size) > 1:
        code.barrier()
        with code.when(code.holds((-code.lane,))):
            code.write(code.address(code.lds, start + code.wave * WORD_BYTES), word)
        code.barrier()
        places = (code.address(code.lds, start + wave * WORD_BYTES) for wave in range(waves))
        word = reduce(combine, [code.read(place, dtypes.u32) for place in places])
    word = code.pinned(code.call("uniform", word))
    code.barrier()
    return word
