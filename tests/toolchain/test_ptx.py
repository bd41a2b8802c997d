from gfxpack._toolchain.ptx import mend


def test_a_narrow_store_of_wide_registers_truncates_them_first():
    assert mend("\tst.global.v2.b8 \t[%rd8+2], {%r9, %rd1};") == (
        "\t{ .reg .b16 low<2>; cvt.u16.u32 low0, %r9; cvt.u16.u64 low1, %rd1; "
        "st.global.v2.b8 \t[%rd8+2], {low0, low1}; }"
    )


def test_other_stores_stay():
    stores = "\tst.shared.b16 \t[%r1], %rs2;\n\tst.global.b32 \t[%rd8], %r9;\n"
    assert mend(stores) == stores
