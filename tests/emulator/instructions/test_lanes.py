"""Instructions that move values between lanes. Lane n starts with 100 + n."""

import numpy as np
import pytest

from support.instructions import execute, lanes_of, words

DPP = "v_mov_b32_dpp v2, v1 "
SELECTORS = "s_mov_b32 s8, 0x01234567\ns_mov_b32 s9, 0x89abcdef\n"


@pytest.mark.parametrize(
    ("processor", "body", "source_of"),
    [
        ("gfx942", DPP + "quad_perm:[1,1,3,0]", lambda n: n - n % 4 + [1, 1, 3, 0][n % 4]),
        ("gfx942", DPP + "row_shl:3", lambda n: n + 3 if n % 16 < 13 else None),
        ("gfx942", DPP + "row_shr:2", lambda n: n - 2 if n % 16 >= 2 else None),
        ("gfx942", DPP + "row_ror:5", lambda n: n - n % 16 + (n - 5) % 16),
        ("gfx942", DPP + "row_mirror", lambda n: n - n % 16 + 15 - n % 16),
        ("gfx942", DPP + "row_half_mirror", lambda n: n - n % 8 + 7 - n % 8),
        ("gfx942", DPP + "wave_shr:1", lambda n: n - 1 if n else None),
        ("gfx942", DPP + "wave_rol:1", lambda n: (n + 1) % 64),
        ("gfx942", DPP + "row_newbcast:6", lambda n: n - n % 16 + 6),
        ("gfx942", DPP + "row_bcast:15 row_mask:0xa", lambda n: n - n % 16 - 1 if n & 16 else None),
        ("gfx942", DPP + "row_bcast:31 row_mask:0xc", lambda n: 31 if n >= 32 else None),
        ("gfx1151", DPP + "row_xmask:9 bank_mask:0x5", lambda n: None if n & 4 else n ^ 9),
        ("gfx1151", DPP + "row_share:3", lambda n: n - n % 16 + 3),
        ("gfx1151", DPP + "dpp8:[7,0,1,2,3,4,5,6]", lambda n: n - n % 8 + (n - 1) % 8),
        ("gfx1201", "v_add3_u32_e64_dpp v2, v1, v3, v3 row_xmask:1", lambda n: n ^ 1),
        ("gfx1151", SELECTORS + "v_permlane16_b32 v2, v1, s8, s9", lambda n: n ^ 7),
        ("gfx1151", SELECTORS + "v_permlanex16_b32 v2, v1, s8, s9", lambda n: n ^ 23),
        ("gfx950", "v_permlane32_swap_b32 v2, v1", lambda n: n - 32 if n >= 32 else None),
        ("gfx950", "v_permlane16_swap_b32 v1, v2", lambda n: None if n & 16 else n + 16),
        ("gfx942", "ds_swizzle_b32 v2, v1 offset:swizzle(SWAP,4)", lambda n: n ^ 4),
        ("gfx942", "ds_swizzle_b32 v2, v1 offset:swizzle(BROADCAST,8,3)", lambda n: n - n % 8 + 3),
        ("gfx942", "ds_swizzle_b32 v2, v1 offset:swizzle(QUAD_PERM,3,2,1,0)", lambda n: n ^ 3),
        ("gfx942", "ds_bpermute_b32 v2, v4, v1 offset:20", lambda n: (n + 5) % 64),
        ("gfx1151", "ds_permute_b32 v2, v4, v1 offset:20", lambda n: (n - 5) % 32),
        ("gfx942", "v_readlane_b32 s8, v1, 41\nv_writelane_b32 v2, s8, 9",
         lambda n: 41 if n == 9 else None),
    ],
)  # fmt: skip
def test_each_lane_gets_the_value_of_its_source(processor, body, source_of):
    lanes = lanes_of(processor)
    sources = [source_of(int(lane)) for lane in lanes]
    after = execute(processor, body, v1=100 + lanes, v2=-1, v4=4 * lanes)
    expected = [-1 if source is None else 100 + source for source in sources]
    np.testing.assert_array_equal(after[2], words(expected))


@pytest.mark.parametrize(
    ("modifier", "expected"), [("", [-1, 101]), ("bound_ctrl:1", [0, 101]), ("fi:1", [100, 101])]
)
def test_what_dpp_reads_from_an_inactive_lane(modifier, expected):
    body = f"s_mov_b32 exec_lo, -2\n{DPP} row_shr:1 {modifier}"
    after = execute("gfx1151", body, v1=100 + lanes_of("gfx1151"), v2=-1)
    np.testing.assert_array_equal(after[2, 1:3], words(expected))
