"""The check of the kernel's calls before a link, and of the linker's own reports after it.

The linker compares prototypes as PTX spells them, so it also reports a ``__half`` that is passed as
16 bits, and the unread pointer that Numba returns from a void function.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....binaries import elf, ptx
from ....binaries.model import Kind
from ....binaries.shapes import VOID, Class, Prototype
from ....errors import PrototypeError
from ...request import BuildRequest, Input
from .. import stubs
from ..diagnosis import Diagnosis
from . import text
from .comparison import Comparison, Definition, Mismatch, compare

_REPORT = re.compile(r"(?m)^.*?(Prototype doesn't match for '([^']+)'.*)\n?")


class _Module(NamedTuple):
    """Describes a PTX module or a cubin. All LTO-IR together makes one, which has no origin."""

    origin: Input | None
    ptx: bytes
    defined: dict[str, Prototype]
    called: dict[str, Prototype]

    @classmethod
    def read(cls, origin: Input | None, image: bytes) -> "_Module":
        if elf.is_cubin(image):
            return cls(origin, b"", *elf.prototypes(image))
        return cls(origin, image, *ptx.prototypes(image))


class Check:
    def __init__(self, request: BuildRequest) -> None:
        self._request, self._arch = request, request.target.arch
        self._proven: set[tuple[str, Input | None]] = set()
        self.warnings: list[str] = []

    def confirm(self, definitions: Iterable[Definition]) -> None:
        """Raise `PrototypeError` unless each definition suits its declaration."""
        for found in definitions:
            self.warnings += self._warnings_about(found)
            self._proven.add((found.declaration.name, found.origin))

    def _warnings_about(self, found: Definition) -> list[str]:
        declaration, origin, prototype, spelled, problem = found
        shown = declaration, origin.label, spelled or text.found_text(declaration.name, prototype)
        try:
            doubts = compare(declaration, prototype, self._arch).doubts
        except Mismatch as difference:
            problem = str(difference)
        if problem:
            raise PrototypeError(text.mismatch(*shown, problem))
        return [text.warning(*shown, doubt) for doubt in doubts[:1]]

    def without_harmless_reports(self, log: str, link: Diagnosis, ltoir: Iterable[Input]) -> str:
        """Drop each report whose calls are right, and raise `PrototypeError` for any other."""
        reports = {name: report for report, name in _REPORT.findall(log)}
        if not reports:
            return log
        modules = [
            _Module.read(item.input, image)
            for item in link.checked
            for code in item.codes
            if code.kind is not Kind.LTOIR and (image := code.image())
        ]
        if link.backend.library and (merged := list(ltoir)):
            called = {name for module in modules for name in module.called}
            kept = called.difference(*(module.defined for module in modules))
            image = stubs.to_ptx(merged, kept, self._request.target).output or b""
            modules.append(_Module.read(None, image))
        for name, report in reports.items():
            try:
                self._confirm_calls(name, modules, report)
            except Mismatch:
                raise PrototypeError(link.other_prototype(name, report), log) from None
        return _REPORT.sub("", log)

    def _confirm_calls(self, name: str, modules: Sequence[_Module], report: str) -> None:
        """Raise `Mismatch` unless there are calls that explain the report, and all are right."""
        homes = [module for module in modules if name in module.defined]
        if homes and all(home.origin and home.origin.builtin for home in homes):
            return  # Numba's own helpers for float16
        declarations = [each for each in self._request.declarations if each.name == name]
        for origin, _, defined, _ in homes:
            shown = f"{text.found_text(name, defined[name])} ({report})"
            for declaration in declarations:
                if origin is None:
                    compare(declaration, defined[name], self._arch)
                elif (name, origin) not in self._proven:
                    self._warnings_about(Definition(declaration, origin, defined[name], shown))
        differing = [
            (caller, home.defined[name])
            for home in homes
            for caller in modules
            if name in caller.called and caller.called[name] != home.defined[name]
        ]
        if not differing:
            raise Mismatch
        for caller, prototype in differing:
            origin = caller.origin
            is_kernel = origin.made_by == "nvvm" if origin else self._request.options.lto
            if not (declarations and is_kernel):  # whose declarations say more than its PTX
                comparison = Comparison(caller.called[name], prototype)
                if not _is_result_unread(name, caller, prototype):
                    comparison.compare_results()
                comparison.compare_registers(self._arch)


def _is_result_unread(name: str, caller: _Module, defined: Prototype) -> bool:
    expected = caller.called[name].result
    if expected == VOID:
        return defined.result.kind is Class.SCALAR
    is_made_up = expected.kind is Class.SCALAR and defined.result == VOID
    return is_made_up and ptx.ignores_result(caller.ptx, name)
