"""The proof that a call and a definition put each scalar in the same register or stack slot.

That depends on the size and alignment of each struct, by rules that NVIDIA does not publish. So
ptxas is asked. Two functions, one with each prototype, move the same scalars to and from memory
in the same order. They get the same machine code only if they find them in the same places.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ....binaries import elf
from ....binaries.model import Arch, Kind
from ....binaries.shapes import Class, Prototype, Shape, fields_at
from ...request import Input
from .. import runner

_MODULE = """.version 7.0
.target sm_52
.address_size 64
.shared .align 8 .b8 sink[8];
{functions}
.visible .entry keep() {{ .reg .b64 address; {addresses} ret; }}
"""
_KEEP = "mov.u64 address, {}; st.volatile.shared.b64 [sink], address;"


class Position(NamedTuple):
    value: int
    """0 is the result, and 1 the first parameter."""
    offset: int
    size: int

    def of(self, prototype: Prototype) -> Shape:
        """Return the scalar there, or the whole struct if its fields are unknown."""
        whole = prototype.shapes[self.value]
        return dict(fields_at(0, whole)).get(self.offset, whole)


_Side = tuple[Prototype, Sequence[Position]]


def are_same(called: _Side, defined: _Side, arch: Arch) -> bool:
    # A cubin does not record alignments, so the two must agree whichever it has.
    pairs = {(_function(*called, each), _function(*defined, each)) for each in (1, 4, 8, 16)}
    texts = [text for pair in sorted(pairs) if pair[0] != pair[1] for text in pair]
    if not texts:
        return True
    names = [f"side{number}" for number in range(len(texts))]
    module = _MODULE.format(
        functions="\n".join(map(str.format, texts, names)),
        addresses=" ".join(map(_KEEP.format, names)),
    )
    item = Input("<prototypes>", Kind.PTX, module.encode(), builtin=True)
    cubin = runner.trial([item], arch).output
    sections = elf.by_name(elf.sections(cubin)) if cubin else {}
    code = [sections.get(f".text.{name}") for name in names]
    return None not in code and code[0::2] == code[1::2]


def _function(prototype: Prototype, places: Sequence[Position], alignment: int) -> str:
    """Write the function in PTX, with ``{}`` for its name."""

    def declared(value: int, shape: Shape) -> str:
        if shape.kind is not Class.STRUCT:
            return f".param .b{8 * max(shape.size, 4)} v{value}"
        least = max((place.size for place in places if place.value == value), default=1)
        guess = min(max(alignment, least), shape.size & -shape.size)
        return f".param .align {shape.alignment or guess} .b8 v{value}[{shape.size}]"

    parameters = ", ".join(declared(*item) for item in enumerate(prototype.parameters, 1))
    has_result = any(place.value == 0 for place in places)
    result = f"({declared(0, prototype.result)})" if has_result else ""
    moves = []
    for value, offset, size in places:
        kind, register, where = f"b{8 * size}", f"r{max(size, 2)}", f"[v{value}+{offset}]"
        if value:
            moves += [f"ld.param.{kind} {register}, {where};"]
            moves += [f"st.volatile.shared.{kind} [sink], {register};"]
        else:
            moves += [f"ld.volatile.shared.{kind} {register}, [sink];"]
            moves += [f"st.param.{kind} {where}, {register};"]
    body = ".reg .b16 r2; .reg .b32 r4; .reg .b64 r8;\n" + "\n".join(moves)
    return f".visible .func {result} {{}}({parameters}) {{{{\n{body}\nret;\n}}}}"
