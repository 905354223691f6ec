"""Find the calls of host code that nvcc drops from device code, and with them the code around them.

Its warnings miss such calls in constexpr functions and in Thrust, and also name templates that
only the host uses. Unoptimised PTX has each one as a call of address 0. So these get a mark, and
ptxas shows which marks can be reached.
"""

import re
from collections.abc import Callable

from ..binaries import ptx

_FUNCTION_OR_LABEL = re.compile(r"(?m)(\.(?:func|entry)\s*(?:\([^()]*\)\s*)?[\w$]+|^\$\w+:)")
_INDIRECT_CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\(\w+\),\s*)?(%\w+)")
_FIRST_MARK = 0x5A7C_93D1


def callers(unoptimised: bytes, assemble: Callable[[str], bytes | None]) -> list[str]:
    """Return the functions that make such a call. `assemble` turns PTX into a cubin."""
    pieces = _FUNCTION_OR_LABEL.split(unoptimised.decode(errors="replace"))
    function = ""
    marks: dict[bytes, str] = {}
    for index, piece in enumerate(pieces):
        if piece.startswith((".func", ".entry")):
            function = re.split(r"[\s)]", piece)[-1]
        for register in _INDIRECT_CALL.findall(piece):
            mark = _FIRST_MARK + len(marks)
            store = rf"\g<0> st.volatile.global.u32 [{register}], {mark};"
            pieces[index], found = re.subn(rf"mov\.[ub]64\s+{register}, 0;", store, pieces[index])
            if found:
                marks[mark.to_bytes(4, "little")] = function
    cubin = assemble("".join(pieces) + _kernel_that_uses_exports(unoptimised)) if marks else None
    return [*dict.fromkeys(name for mark, name in marks.items() if not cubin or mark in cubin)]


def _kernel_that_uses_exports(code: bytes) -> str:
    """Return a kernel that makes ptxas keep all but the templates and inline functions of C++."""
    uses = "".join(
        f"mov.u64 %used, {function.name}; st.volatile.global.u64 [%used], %used;\n"
        for function in ptx.defined_functions(code)
        if not (function.weak and function.name.startswith("_Z"))
    )
    return f"\n.visible .entry numba_lto_exports() {{ .reg .b64 %used;\n{uses} }}\n"
