"""Decide from PTX whether two builds of one program must round alike.

The compilers may fuse a product into a sum, which then rounds once and not twice. Whether they do
depends on how loops were unrolled, and ptxas unrolls and fuses again. So two builds are known to
agree only if neither has left such a choice open. Approximate functions are such a choice too:
where unrolling makes an argument constant, ptxas computes them exactly.
"""

import re
from collections import Counter

from ..binaries import ptx

_INSTRUCTION = re.compile(r"(?<![\w.%$])([a-z]\w*)((?:\.[\w:]+)+)\s+([^;]*);")
_FLOAT = re.compile(r"\.b?f(16|32|64)")
_ROUNDED = re.compile(r"\.r[nzmp]\b")
_OPERAND = re.compile(r"[%\w$]+")
_ARITHMETIC = {"add", "sub", "mul", "fma", "div", "rcp", "sqrt"}
# These need their operands rounded. Anything else might be a sum, or pass a product on to one.
_TAKES_ROUNDED = (_ARITHMETIC - {"add", "sub", "fma"}) | {"setp", "min", "max"}


def settled_arithmetic(code: bytes) -> Counter[str] | None:
    """Count the floating-point instructions, or return None if rounding is still open.

    Equal counts also show that neither build has folded more constants than the other.
    """
    counts: Counter[str] = Counter()
    products: set[str] = set()
    could_be_summed: set[str] = set()
    for name, modifiers, text in _INSTRUCTION.findall(ptx.without_comments(code)):
        if ".approx" in modifiers or ".full" in modifiers:
            return None
        operands = _OPERAND.findall(text)
        if name in _ARITHMETIC and _FLOAT.search(modifiers):
            counts[name + modifiers] += 1
            if name == "mul" and not _ROUNDED.search(modifiers):
                products.add(operands[0])
        if name == "fma":  # of a*b + c*d, either product can be the fused one
            could_be_summed.add(operands[-1])
        elif not _takes_rounded(name, modifiers):
            could_be_summed.update(operands[1:])
    return counts if products.isdisjoint(could_be_summed) else None


def _takes_rounded(name: str, modifiers: str) -> bool:
    if name == "st":
        return ".global" in modifiers  # a parameter or a local variable can become a register
    if name == "cvt":
        *_, to_type, from_type = modifiers.split(".")
        return to_type != from_type
    return name in _TAKES_ROUNDED
