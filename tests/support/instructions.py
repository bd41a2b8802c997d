"""Runs a few instructions in one wave of the emulator, from given registers."""

import numpy as np

from gfxpack._targets import resolve
from gfxpack_runtime._core.emulator import checking
from support.emulator import run
from support.emulator_code import assemble_body

REGISTERS = 48


def lanes_of(processor):
    return np.arange(resolve(processor).wave_size, dtype=np.uint32)


def wait(processor):
    if processor.startswith("gfx12"):
        return "s_wait_loadcnt_dscnt 0\ns_wait_kmcnt 0"
    return "s_waitcnt 0"


def words(values):
    """Floats give their bits, and integers wrap."""
    values = np.asarray(values)
    if values.dtype.kind == "f":
        return values.astype(np.float32).view(np.uint32)
    return values.astype(np.uint32)


def execute(processor, body, memory=None, *, lds_bytes=0, vgprs=64, **registers):
    """Returns v0 to v47 after `body`, one row each. `v3=values` sets a register beforehand.

    `memory`, whose address is in s[6:7], is changed in place. A line `wait` waits for all loads.
    """
    lanes = len(lanes_of(processor))
    before = np.zeros((lanes, REGISTERS), np.uint32)
    for name, values in registers.items():
        before[:, int(name[1:])] = words(values)
    quads = [(f"v[{n}:{n + 3}]", f"s[4:5] offset:{4 * n}") for n in range(0, REGISTERS, 4)]
    lines = [
        "s_load_dwordx4 s[4:7], s[0:1], 0",
        f"v_mul_u32_u24 v63, {4 * REGISTERS}, v0",
        "wait",
        *(f"global_load_dwordx4 {quad}, v63, {place}" for quad, place in quads),
        "wait",
        *(line.strip() for line in body.splitlines()),
        "wait",
        f"s_mov_b{lanes} {'exec' if lanes == 64 else 'exec_lo'}, -1",
        *(f"global_store_dwordx4 v63, {quad}, {place}" for quad, place in quads),
        "s_endpgm",
    ]
    text = "\n".join(wait(processor) if line == "wait" else line for line in lines)
    code = assemble_body(processor, text, pointers=2, lds_bytes=lds_bytes, vgprs=vgprs)
    memory = np.zeros(1, np.uint32) if memory is None else memory
    with checking():
        after, memory[...] = run(processor, code, before, memory)
    return after.T.copy()
