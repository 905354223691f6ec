"""The linker's reports of prototypes that differ. One is dropped only if the call is right.

It compares them as PTX spells them, so it also reports a ``__half`` that is passed as 16 bits, and
the unread pointer that Numba returns from a void function.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ....binaries import elf, ptx
from ....binaries.model import Kind
from ....binaries.shapes import VOID, Class, Prototype
from ....errors import PrototypeError
from ...request import Input
from .. import runner, stubs
from ..checks import Checked
from . import registers, text
from .comparison import Comparison, Mismatch
from .declared import Verdict, compare
from .definitions import Definitions

_REPORT = re.compile(r"(?m)^.*?(Prototype doesn't match for '([^']+)'.*)\n?")


class _Unit(NamedTuple):
    """A PTX module or a cubin. All LTO-IR together makes one, which has no origin."""

    origin: Input | None
    image: bytes
    defined: dict[str, Prototype]
    called: dict[str, Prototype]


def without_harmless_reports(
    log: str,
    checked: Sequence[Checked],
    ltoir: Iterable[Input],
    definitions: Definitions,
    verdict: Verdict,
    unexplained: Callable[[str, str, str], PrototypeError],
) -> str:
    """Drop the harmless reports. For another, raise what `unexplained` makes of it."""
    reports = {name: report for report, name in _REPORT.findall(log)}
    if not reports:
        return log
    units = list(_readable_units(checked))
    if definitions.backend.library and (merged := list(ltoir)):
        units.append(_from_ptx(None, _as_ptx(merged, units, definitions)))
    for name, report in reports.items():
        try:
            is_explained = _compare_all(name, units, definitions, verdict, report)
        except Mismatch:
            is_explained = False
        if not is_explained:
            raise unexplained(name, report, log)
    return _REPORT.sub("", log)


def _compare_all(
    name: str, units: Sequence[_Unit], definitions: Definitions, verdict: Verdict, report: str
) -> bool:
    """Return whether a call was found that the linker would report. Raises `Mismatch`."""
    request, backend = definitions.request, definitions.backend
    declarations = [d for d in (request.ir.declarations if request.ir else ()) if d.name == name]
    homes = [unit for unit in units if name in unit.defined]
    if homes and all(home.origin and home.origin.builtin for home in homes):
        return True  # Numba's own helpers for float16
    is_explained = False
    for home in homes:
        defined = home.defined[name]
        for declaration in declarations:
            if home.origin and (name, home.origin.digest) in verdict.proven:
                continue
            try:
                registers.confirm(compare(declaration, defined), request.target.arch, backend)
            except Mismatch as problem:
                if home.origin is None:
                    raise
                found = f"{text.found_text(name, defined)} ({report})"
                raise text.mismatch(declaration, home.origin.label, found, str(problem)) from None
        for caller in units:
            if (called := caller.called.get(name)) is None or called == defined:
                continue
            is_explained = True
            is_kernel = caller.origin.made_by == "nvvm" if caller.origin else request.options.lto
            if declarations and is_kernel:
                continue  # its declarations say more than its PTX
            comparison = Comparison(called, defined)
            if not _is_result_unread(name, caller, defined):
                comparison.compare_results()
            registers.confirm(comparison, request.target.arch, backend)
    return is_explained


def _is_result_unread(name: str, caller: _Unit, defined: Prototype) -> bool:
    results = caller.called[name].result, defined.result
    if results[0] == VOID:
        return results[1].kind is Class.SCALAR
    return (results[0].kind, results[1]) == (Class.SCALAR, VOID) and ptx.ignores_result(
        caller.image, name
    )


def _readable_units(checked: Sequence[Checked]) -> Iterator[_Unit]:
    for item in checked:
        for code in item.codes:
            image = None if code.kind is Kind.LTOIR else code.image()
            if image and code.kind is Kind.PTX:
                yield _from_ptx(item.input, image)
            elif image and elf.is_cubin(image):
                yield _Unit(item.input, b"", *elf.prototypes(image))


def _as_ptx(ltoir: Sequence[Input], others: Sequence[_Unit], definitions: Definitions) -> bytes:
    """Return what LTO makes of these, keeping what the other inputs call."""
    arch, inputs = definitions.request.target.arch, list(ltoir)
    used = {name for unit in others for name in unit.called}
    if used := used.difference(*(unit.defined for unit in others)):
        inputs.append(stubs.user_of(used, definitions.request.target))
    options = [f"-arch={arch}", "-lto", "-ptx"]
    return runner.run(definitions.backend, inputs, options, "a test").output or b""


def _from_ptx(origin: Input | None, image: bytes) -> _Unit:
    defined = {function.name: function.prototype for function in ptx.defined_functions(image)}
    return _Unit(origin, image, defined, ptx.external_functions(image))
