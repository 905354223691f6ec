"""Whether a linked kernel syncs its grid, which only a cooperative launch allows.

The cubin does not say so. But a grid sync reads the address of the driver's workspace from
%envreg1 and %envreg2, and traps if there is none, and its machine code shows both.
"""

import itertools
from collections.abc import Iterable

from . import elf
from .model import Malformed

_TRAP, _UNIFORM_LOAD = 0x95C, 0x7AC
_FORMS_WITH_CONSTANT = (3, 5)
# Where the two registers lie in constant bank 0, by the major version of the architecture.
_WORKSPACE = {7: {0x8C, 0x90}, 8: {0x8C, 0x90}, 9: {0x44, 0x48}}
_WORKSPACE |= {major: {0x254, 0x258} for major in (10, 11, 12)}


def syncs_grid(cubin: bytes, kernel: str) -> bool:
    """Tell whether the kernel syncs its grid. Where that cannot be told, return False."""
    try:
        arch = elf.read_cubin(cubin).arch
    except Malformed:  # such as PTX
        return False
    workspace = arch and _WORKSPACE.get(arch.capability[0])
    if not workspace:
        return False
    found = elf.sections(cubin)
    sections = elf.by_name(found)
    unused = _only_in_other_kernels(elf.symbols(found), sections.get(".nv.callgraph", b""), kernel)
    instructions = {
        first_half
        for name, code in sections.items()
        if name.startswith(".text.") and name.removeprefix(".text.") not in unused
        for first_half, _ in elf.rows("<QQ", code)
    }
    traps = any(word & 0xFFF == _TRAP for word in instructions)
    return traps and workspace <= set(map(_constant_offset, instructions))


def _constant_offset(word: int) -> int | None:
    if word >> 9 & 7 not in _FORMS_WITH_CONSTANT or word >> 54 & 0x1F:
        return None
    return word >> (37 if word & 0xFFF == _UNIFORM_LOAD else 38) & 0xFFFF


def _only_in_other_kernels(
    symbols: list[elf.SymbolEntry], call_graph: memoryview | bytes, kernel: str
) -> set[str]:
    """Return the functions that only the kernels of linked files reach."""
    pairs = elf.rows("<ii", call_graph)
    callees: dict[int, list[int]] = {}
    # The direct calls come first, between the markers -1 and -2.
    for caller, callee in itertools.takewhile(lambda pair: pair[1] >= -1, pairs):
        callees.setdefault(caller, []).append(callee)

    def reached(roots: Iterable[int]) -> set[int]:
        found, waiting = set(), list(roots)
        while waiting:
            if (index := waiting.pop()) not in found and 0 < index < len(symbols):
                found.add(index)
                waiting += callees.get(index, ())
        return found

    kernels = [index for index, symbol in enumerate(symbols) if symbol.is_kernel]
    launched = [index for index in kernels if symbols[index].name == kernel]
    return {symbols[index].name for index in reached(kernels) - reached(launched)}
