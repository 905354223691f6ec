"""Settle the symbols that both LTO-IR and other code define.

nvJitLink lets the one in LTO-IR win without a word, even if it is weak and the other is strong.
"""

from collections.abc import Sequence

from ...binaries.model import Kind
from . import checks, prototypes, stubs
from .checks import Checked
from .diagnosis import Diagnosis


def settled(checked: Sequence[Checked], why: Diagnosis) -> list[Checked]:
    """Return inputs in which each strong definition wins, or raise `LinkError` if there are two."""
    request, target, backend = why.request, why.request.target, why.backend
    users = [item for item in checked if not item.input.builtin]
    strong = [(s.name, item.input.kind) for item in users for s in item.symbols if not s.weak]
    names = sorted({name for name, _ in strong})
    # An archive is meant to give way to other strong definitions.
    loose = {name for name, kind in strong if kind is not Kind.ARCHIVE}
    overridden = set()
    for item in users:
        if item.has_ltoir:
            for symbol in stubs.defined_in(item.input, names, target, backend):
                if symbol.weak:
                    overridden.add(symbol.name)
                elif symbol.name in loose:
                    raise why.duplicate(symbol.name, "")
    if not overridden:
        return list(checked)
    # LTO leaves a weak symbol that is in use to the final link. It would still inline an inline
    # function into the kernel, so a weak one that comes first takes its place.
    declarations = request.ir.declarations if request.ir else ()
    weak = [prototypes.as_call(each) for each in declarations if each.name in overridden]
    first, last = (
        checks.check(stub, target.arch, backend)
        for stub in (stubs.weak_definitions(weak, target), stubs.user_of(overridden, target))
    )
    return [first, *checked, last]
