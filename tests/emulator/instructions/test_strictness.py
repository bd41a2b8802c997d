"""What the emulator does not know is an error, whatever the bytes."""

import contextlib
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

from gfxpack_runtime._core.emulator import checking, instruction_limit
from support.emulator import HipError, run
from support.emulator_code import assemble_body
from support.instructions import execute

ISA = Path(__file__).parents[3] / "csrc" / "emulator" / "isa"
SATURATE = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\n"


def test_the_opcode_table_is_what_the_assembler_says():
    generate = runpy.run_path(str(ISA / "generate_opcodes.py"))["generate"]
    assert generate() == (ISA / "opcodes.inc").read_text()


@pytest.mark.parametrize(
    ("processor", "body", "reason"),
    [
        ("gfx1151", "v_cubeid_f32 v1, v2, v3, v4", "its opcode is unknown"),
        ("gfx1151", "exp mrt0 v0, v0, v0, v0", "its encoding is unknown"),
        ("gfx1151", "v_mov_b32 v64, 0", "descriptor does not allocate"),
        ("gfx942", "v_accvgpr_write_b32 a0, 0", "descriptor does not allocate"),
        ("gfx942", "v_mov_b32 v1, src_vccz", "an operand is of an unknown kind"),
        ("gfx942", "v_mul_u32_u24_e64 v1, v2, v3 clamp", "clamp is not implemented"),
        ("gfx942", "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0 cbsz:1", "cbsz and blgp"),
        ("gfx1030", "ds_write_b32 v0, v1 gds", "GDS is not implemented"),
        ("gfx1030", "s_round_mode 3", "only rounding to nearest"),
        ("gfx1030", "s_getreg_b32 s8, hwreg(HW_REG_STATUS)", "hardware register 2"),
        ("gfx942", "buffer_load_dword v1, v2, s[8:11], 0 idxen", "structured buffers"),
        ("gfx1151", "s_branch 1\nv_mov_b32 v1, 0x12345", "jumps to where no instruction starts"),
        ("gfx1151", "s_mov_b32 m0, 63\nv_movrels_b32 v1, v2", "indexes past"),
        ("gfx1201", "s_barrier_wait -1", "has not signalled"),
        ("gfx1151", "s_trap 2", "traps"),
        ("gfx942", SATURATE + "v_cvt_f16_f32 v1, 1e9", "saturation of fp16"),
    ],
)
def test_the_error_names_the_kernel_the_offset_and_the_reason(processor, body, reason):
    with pytest.raises(HipError, match=rf"kernel 'kernel' at offset \d+.*{reason}"):
        execute(processor, body)


def test_an_unknown_instruction_that_no_wave_reaches_is_harmless():
    body = "s_branch past\nv_cubeid_f32 v1, v2, v3, v4\npast:\nv_mov_b32 v1, 5"
    assert execute("gfx1151", body)[1, 0] == 5


@pytest.mark.parametrize("processor", ["gfx950", "gfx1030", "gfx1151", "gfx1201", "gfx1250"])
def test_random_bytes_fault_or_finish_but_never_harm_the_host(processor):
    marker = (0x5EED5EED).to_bytes(4, "little") * 4
    body = ".fill 4, 4, 0x5eed5eed\ns_endpgm\ns_endpgm\ns_endpgm"
    code, generator = assemble_body(processor, body, lds_bytes=64, vgprs=256), random.Random(0)
    end, finished = code.partition(marker)[2][:4], 0
    with checking(), instruction_limit(100):
        for _ in range(1000):
            garbage = generator.randbytes(4 * generator.choice([1, 2, 3]))
            mutant = code.replace(marker, (garbage + end * 3)[:16])
            with contextlib.suppress(HipError):
                run(processor, mutant, np.zeros(4, np.uint32))
                finished += 1
    assert 50 < finished < 950
