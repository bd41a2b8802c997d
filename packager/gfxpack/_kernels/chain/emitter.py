"""The emitter for chains. It runs each part's own emitter, with a barrier after each."""

from __future__ import annotations

from functools import partial

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.memory import Memory
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group
from gfxpack._fusion.chain import Chain
from gfxpack._fusion.group import Stage
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Mask, simplify_mask
from gfxpack._kernels.chain.config import ChainConfig, row_units
from gfxpack._kernels.chain.memory import LinkMemory, SharedOutput
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.emitter import GemmBlock
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.reduce.config import ReduceConfig, split_space
from gfxpack._kernels.reduce.emitter import run_block
from gfxpack._kernels.reduce.share import RowWindow
from gfxpack._targets import Target


def emit_chain(chain: Group, target: Target, config: ChainConfig) -> Generated:
    assert isinstance(chain, Chain)
    last, own = chain.parts[-1], config.parts[-1]
    if isinstance(own, GemmConfig):
        threads, blocks = own.waves * target.wave_size, own.grid(chain.space).blocks
    else:
        threads, blocks = own.threads, own.blocks(last.group)
    code = Thread(threads, target, chain.symbols)
    with code.each_block(blocks) as number:
        if chain.is_tiled:
            assert isinstance(own, GemmConfig)
            _, top, left = own.grid(chain.space).origin(number)
            mine = _taking_turns(code, left // own.n, own.grid(chain.space).across)
            block = _ChainBlock(code, chain, top // own.m, own.m, mine)
        else:
            block = _ChainBlock(code, chain, 0, 1, _taking_turns(code, number, blocks))
        for part, each in zip(chain.parts[:-1], config.parts, strict=False):
            block.produce(part, each)
        block.finish(last, own, number)
    parameters = [Memory(code, n, slot).base for n, slot in enumerate(chain.slots)]
    name = kernel_name("chain", *chain.space, *(link.row for link in chain.links))
    return Generated(name, code.finish(parameters), blocks, block.uses_matrix_cores)


def _taking_turns(code: Thread, block: Size, blocks: Size) -> Mask:
    """Of the blocks that compute the same rows, only one writes each wave's share to memory."""
    own = code.wave % blocks - block
    return simplify_mask((own, -own))


class _ChainBlock:
    """One block, which holds `rows` of the chain's rows from `tile * rows` on."""

    def __init__(self, code: Thread, chain: Chain, tile: Size, rows: int, mine: Mask) -> None:
        self.code, self.chain, self.tile, self.rows = code, chain, tile, rows
        self.uses_matrix_cores = False
        self.outputs = [SharedOutput(code, n, slot, mine) for n, slot in enumerate(chain.slots)]
        self.links = [
            LinkMemory(code, x, rows, None if x.kept is None else self.outputs[x.kept])
            for x in chain.links
        ]
        self.link_bytes = self.most_bytes = code.lds_bytes

    def produce(self, part: Stage, config: GemmConfig | ReduceConfig) -> None:
        """This block's rows of a part, with all their columns."""
        code, body = self.code, self._body(part)
        for slot in {store.slot for store in part.group.stores} - self.chain.linked_slots(part):
            body.memories[slot] = self.outputs[part.arguments[slot]]
        if isinstance(config, GemmConfig):

            def column_tile(number: Size) -> None:
                self._multiply(body, config, (0, self.tile * self.rows, number * config.n))
                code.barrier()

            code.for_each(config.grid(part.group.space).across, column_tile)
        else:
            per_row = ix.product(split_space(part.group)[0]) // self.chain.rows
            length = self.rows * per_row // row_units(part.group, config)[0]
            turns = ix.ceil_div(length, config.threads // config.threads_per_row)
            window = RowWindow(self.tile * length, length)
            code.for_each(turns, partial(run_block, body, config, window=window))
            code.barrier()
        body.report_overflow()
        # The next part's tiles take the place of this one's.
        self.most_bytes, code.lds_bytes = max(self.most_bytes, code.lds_bytes), self.link_bytes

    def finish(self, part: Stage, config: GemmConfig | ReduceConfig, number: Size) -> None:
        """One block of the last part."""
        body = self._body(part)
        if isinstance(config, GemmConfig):
            self._multiply(body, config, config.grid(part.group.space).origin(number))
        else:
            run_block(body, config, number)
        body.report_overflow()
        self.code.lds_bytes = max(self.most_bytes, self.code.lds_bytes)

    def _multiply(self, body: Body, config: GemmConfig, origin: Index) -> None:
        assert body.group.anchor is not None
        block = GemmBlock(body, body.group.anchor, config, origin)
        block.store(block.run())
        self.uses_matrix_cores |= block.instruction.is_matrix

    def _body(self, part: Stage) -> Body:
        body, count = Body(self.code, part.group), len(self.chain.slots)
        body.memories = [
            self.links[n - count] if n >= count else type(own)(self.code, n, own.slot)
            for n, own in zip(part.arguments, body.memories, strict=True)
        ]
        return body
