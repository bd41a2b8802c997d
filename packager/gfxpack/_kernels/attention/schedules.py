"""The main loop of attention."""

from gfxpack._codegen.tile.schedule import (
    Barrier,
    Compute,
    Fence,
    ForSlices,
    LoadTiles,
    MoveTiles,
    MultiplySlice,
    Priority,
    ReadSlice,
    Route,
    Schedule,
    Slices,
    WaitForCopies,
    WriteTiles,
)

QK, PV = range(2)
"""The two products: queries times keys, and the softmax's weights times values."""

SCHEDULES = {
    "plain": Schedule(
        (
            WaitForCopies(),
            Barrier(),
            Compute("load_masks"),
            ReadSlice(QK),
            LoadTiles(),
            MultiplySlice(QK),
            ForSlices(Slices.AFTER_FIRST, (ReadSlice(QK), MultiplySlice(QK))),
            Compute("softmax"),
            ForSlices(Slices.ALL, (ReadSlice(PV), MultiplySlice(PV))),
            Fence(),
            Barrier(single_stage_only=True),
            WriteTiles(),
        )
    ),
    # Every access to memory lies between two products. Products outrank another wave's softmax.
    "interleaved": Schedule(
        (
            Barrier(),
            Compute("load_masks"),
            Priority(1),
            ReadSlice(QK),
            MoveTiles(),
            ForSlices(Slices.AFTER_FIRST, (ReadSlice(QK), MultiplySlice(QK, -1))),
            ForSlices(Slices.LAST, (MultiplySlice(QK),)),
            Priority(0),
            Compute("softmax"),
            Priority(1),
            ReadSlice(PV),
            ForSlices(Slices.AFTER_FIRST, (ReadSlice(PV), MultiplySlice(PV, -1))),
            ForSlices(Slices.LAST, (MultiplySlice(PV),)),
            Priority(0),
        ),
        interleaves=True,
        routes=(Route.DIRECT_TO_REGISTERS, Route.THROUGH_LDS),  # If the queries are held.
    ),
}
