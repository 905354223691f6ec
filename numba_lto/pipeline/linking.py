"""The link stage: check the inputs, link them, and explain a failure."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import activity, settings
from ..binaries import archive, ptx, reader
from ..binaries.model import Kind
from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache
from ..errors import LinkError
from ..toolchain import libraries
from . import checks, link_tool, prototypes
from .diagnosis import Diagnosis
from .kernel_code import fast_math_flags
from .request import BuildRequest, Declaration, Input
from .sources import CompiledSource, compile_source

_PROTOTYPE_MISMATCH = re.compile(r"Prototype doesn't match for '([^']+)'.*")


class Linked(NamedTuple):
    output: bytes
    log: str
    error_log: str


class ReturnsPointer(Exception):
    """A function declared void may be one that Numba compiled, and those return a pointer."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


@dataclasses.dataclass(frozen=True)
class Link:
    request: BuildRequest
    inputs: Sequence[Input]
    compiled: Sequence[CompiledSource]
    cache: Cache
    to_ptx: bool = False
    keeps_results: bool = False
    exact_options: Sequence[str] | None = None
    """Passed to the linker in place of those that follow from the request and the inputs."""

    def run(self) -> Linked:
        request = self.request
        backend = libraries.backend()
        strict = settings.current().check_prototypes
        parts = {
            f"input {number} ({item.name})": f"{item.kind.name} {item.digest}"
            for number, item in enumerate(self.inputs)
        }
        derived = self.exact_options is None
        parts["options"] = repr((self._options(), fast_math_flags(request), derived))
        parts["linker"] = backend.identity
        parts["prototypes"] = repr(strict and self._declarations)
        entry = self.cache.fetch(keys.Key("link", request.name, parts), lambda: self._link(backend))
        for warning in () if request.is_trial else entry.notes["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return Linked(entry.blobs[0], entry.notes["log"], entry.notes["error_log"])

    @property
    def _declarations(self) -> tuple[Declaration, ...]:
        return self.request.ir.declarations if self.request.ir else ()

    def _options(self) -> list[str]:
        if self.exact_options is not None:
            return list(self.exact_options)
        options = self.request.options
        return [
            f"-arch={self.request.target.arch}",
            *(["-ptx"] if self.to_ptx else ["-verbose"]),
            *([f"-maxrregcount={options.max_registers}"] if options.max_registers else []),
            *options.link_options,
        ]

    def _link(self, backend: libraries.Backend) -> Entry:
        request = self.request
        checked = [checks.check(item, request.target.arch, backend) for item in self.inputs]
        notes = [item.warning for item in checked if item.warning]
        diagnosis = Diagnosis(request, backend, checked, self._symbols_of)
        options = self._options()
        ltoir = [item for item in checked if item.has_ltoir]
        if ltoir and self.exact_options is None:
            if backend.library:
                options += ["-lto", *fast_math_flags(request)]
            elif only := [i for i in ltoir if {c.kind for c in i.contents.codes} <= {Kind.LTOIR}]:
                raise libraries.needs_nvjitlink(f"The LTO-IR in {only[0].input.label}")
        if self.to_ptx:
            notes += [left_out(item.input) for item in checked if not item.has_ltoir]
            checked = [_only_ltoir(item) for item in ltoir]
            if not checked:
                raise LinkError("PTX can only be produced from LTO-IR, and no input has any.")
            diagnosis = dataclasses.replace(diagnosis, checked=checked)
        elif backend.library:
            self._refuse_silent_duplicates(checked, diagnosis)
        declared = self._declarations if settings.current().check_prototypes else ()
        verdict = prototypes.check(declared, self.compiled, checked, self._compile_again)
        notes += verdict.warnings

        activity.count("link")
        result = link_tool.run(backend, [item.input for item in checked], options, request.name)
        # nvJitLink reports a mismatch or a duplicate on stderr, and returns a cubin all the same.
        self._refuse_reported_mismatch(result.error_log, verdict.passed_as_struct, diagnosis)
        if result.output is None or link_tool.MULTIPLY_DEFINED.search(result.error_log):
            error = diagnosis.explain(result)
            error._tool_status = result.status
            raise error
        output = result.output.rstrip(b"\0") if self.to_ptx else result.output
        return Entry(
            (output,), {"log": result.log, "error_log": result.error_log, "warnings": notes}
        )

    def _compile_again(self, source: Input, **how: Any) -> CompiledSource:
        return compile_source(source, self.request, self.cache, **how)

    def _symbols_of(self, source: Input) -> list[str]:
        code = self._compile_again(source, as_ptx=True).code
        return [symbol.name for symbol in ptx.defined_symbols(code.data)]

    def _refuse_silent_duplicates(self, checked: Sequence[checks.Checked], why: Diagnosis) -> None:
        """nvJitLink lets a definition in LTO-IR win over one in PTX or a cubin, without a word."""
        users = [item for item in checked if not item.input.builtin]
        # An archive is meant to give way to other definitions.
        loose = [item for item in users if item.input.kind is not Kind.ARCHIVE]
        for item in users:
            if item.has_ltoir:
                names = sorted({s.name for other in loose for s in other.symbols if not s.weak})
                arch = self.request.target.arch
                if names and (
                    name := link_tool.defined_in_ltoir(names, item.input, arch, why.backend)
                ):
                    raise why.duplicate(name, "")

    def _refuse_reported_mismatch(self, log: str, matched: set[str], why: Diagnosis) -> None:
        declared = {declaration.name: declaration for declaration in self._declarations}
        for report in _PROTOTYPE_MISMATCH.finditer(log):
            name = report[1]
            declaration = declared.get(name)
            is_void = declaration and declaration.abi == "c" and declaration.returns_nothing
            if is_void and not self.keeps_results and not self._is_from_source(name):
                raise ReturnsPointer(set(_PROTOTYPE_MISMATCH.findall(log)))
            generated = any(s.builtin and s.source and name.encode() in s.data for s in self.inputs)
            lenient = declaration and prototypes.may_be_passed_as_struct(declaration)
            if settings.current().check_prototypes and not (
                name in matched or generated or lenient
            ):
                raise why.reported_mismatch(name, report[0], log)

    def _is_from_source(self, name: str) -> bool:
        return any(name in source.prototypes for source in self.compiled)


def left_out(item: Input) -> str:
    return (
        f"Not adding {item.label} as it is not optimizable at link time, "
        "and `ignore_nonlto == True`."
    )


def _only_ltoir(item: checks.Checked) -> checks.Checked:
    if item.input.kind is not Kind.ARCHIVE:
        return item
    members = [
        member.data
        for member in archive.members(item.input.data)
        if any(code.kind is Kind.LTOIR for code in reader.read(member.data).codes)
    ]
    return dataclasses.replace(
        item, input=dataclasses.replace(item.input, data=archive.write(members))
    )
