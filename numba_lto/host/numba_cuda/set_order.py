"""Numba orders its stack slots by a set of names, and so by the hash seed. This sorts them."""

from collections.abc import Callable

from numba.cuda.core import ir
from numba.cuda.lowering import Lower


def pre_block(stock: Callable[..., None], self: Lower, block: ir.Block) -> None:
    if block == self.firstblk:
        self._cur_ir_block = block
        self.builder.position_at_end(self.blkmap[self.firstblk])
        deleted = (each.find_insts(ir.del_types) for each in self.blocks.values())
        for name in sorted({statement.value for found in deleted for statement in found}):
            self._alloca_var(name, self.typeof(name))
    stock(self, block)
