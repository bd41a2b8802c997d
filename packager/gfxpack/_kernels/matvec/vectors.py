"""Brings a thread's columns of the vectors into its registers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from gfxpack._codegen.body import Body
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.units import VECTOR_BYTES, units_in
from gfxpack._ir import dtypes
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.matvec.config import NORM_REGISTERS
from gfxpack._kernels.matvec.form import MatVec
from gfxpack._kernels.reduce.config import ReduceConfig
from gfxpack._kernels.reduce.reducer import Reducer
from gfxpack._kernels.reduce.share import Share
from gfxpack._kernels.reduce.sweep import reduce_rows

_WIDEST_SHARE = 8
_VECTORS_IN_THE_BANKS = 8


class Vectors:
    """Where a norm comes first, the block computes each element once and passes it through LDS."""

    def __init__(
        self, body: Body, form: MatVec, batch: Size, width: int, columns: Sequence[Size]
    ) -> None:
        self.body, self.code, self.form, self.batch = body, body.code, form, batch
        self.width, self.columns = width, columns
        self.values: dict[tuple[Tensor, Size], list[Value]] = {}
        """By the vector and the first column, once they are computed."""
        threads, own = body.code.threads, min(width, _WIDEST_SHARE)
        config = ReduceConfig(threads, threads, own, False, units_in(form.total_k, own * threads))
        self.share = Share(body.code, form.group, config, batch * form.rows, 0)
        self.reducers = [Reducer(body.code, node) for node in form.statistics]

    @property
    def norm_registers(self) -> int:
        config = self.share.config
        return NORM_REGISTERS * config.unroll * config.width * bool(self.reducers)

    def start_loads(self) -> None:
        """They go before the weights', as some GPUs return their loads in order."""
        body, code = self.body, self.code
        for reducer in self.reducers:
            body.provide(reducer.node, [reducer.result(reducer.initial())])
        if not self.reducers:
            self.values = {
                (x, n): self._load(x, n) for x in self.form.vectors for n in self.columns
            }
            code.start_loads(x for values in self.values.values() for x in values)
        elif not body.group.error_codes:  # A gather would check an index made of placeholders.
            for point in self.share.points(0):
                code.start_loads(y for x in self.form.vectors for y in body.values(x, point.at))

    def compute(self) -> None:
        for _, independent in groupby(self.reducers, key=lambda reducer: reducer.node.stage):
            reduce_rows(self.body, self.share, list(independent))
        for vector in self.form.vectors if self.reducers else ():
            self._pass_through_lds(vector)

    def _load(self, vector: Tensor, column: Size) -> list[Value]:
        at = self.form.at(self.batch, 0, column + element_index(self.width))
        return for_all_elements(self.body.values(vector, at), self.width)

    def _pass_through_lds(self, vector: Tensor) -> None:
        """LDS holds the vector in the narrowest exact type, in pieces of one access each."""
        code, points = self.code, self.share.points(0)
        runs = [for_all_elements(self.body.values(vector, x.at), x.width) for x in points]
        sources = {(x.operands[0] if x.operator == "convert" else x).type for y in runs for x in y}
        dtype = next((x for x in (dtypes.f16, dtypes.bf16) if sources == {x}), vector.dtype)
        piece = min(self.share.config.width, VECTOR_BYTES // dtype.itemsize)
        pieces = self.width // piece
        # All readers' first pieces come first, then their second ones, so reads do not conflict.
        # The padding does the same for writes, in which neighbours write one reader's pieces.
        stride = self.form.total_k // self.width + units_in(_VECTORS_IN_THE_BANKS, pieces)
        start = code.allocate(pieces * stride * piece * dtype.itemsize)

        def address(column: Size) -> Value:
            number = column // piece % pieces * stride + column // self.width
            return code.address(code.lds, start + number * piece * dtype.itemsize)

        for point, run in zip(points, runs, strict=True):
            with code.when(code.holds(point.real)):
                for n in range(0, point.width, piece):
                    narrow = [code.convert(x, dtype) for x in run[n : n + piece]]
                    code.write(address(point.column + n), code.pack(narrow))
        code.barrier()
        for column in self.columns:
            read = [code.read(address(column + n * piece), dtype, piece) for n in range(pieces)]
            elements = (x for each in read for x in code.unpack(each))
            self.values[vector, column] = [code.convert(x, vector.dtype) for x in elements]
