"""The link stage: check the inputs, link them, and explain a failure.

What only a real link needs is imported there, so that a hit does not load it.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from ... import settings
from ...binaries import archive, grid_sync, ptx, reader
from ...binaries.model import Kind
from ...cache import keys
from ...cache.entry import Entry
from ...cache.layers import Cache
from ...errors import LinkError, WorkerError
from ...process import activity
from ...process.concurrency import side_by_side
from ...process.workers import pool
from ...toolkit import libraries
from ...toolkit.result import Result
from ..nvrtc_stage import CompiledSource, compile_source
from ..request import BuildRequest, Declaration, Input

if TYPE_CHECKING:
    from . import checks


class _Lacking(NamedTuple):
    """What a link turned out to need."""

    device_runtime: bool = False
    max_registers: int = 0
    symbols: Sequence[str] = ()


class _Notes(NamedTuple):
    log: str = ""
    error_log: str = ""
    warnings: Sequence[str] = ()
    syncs_grid: bool = False
    failure: tuple[str, str] | None = None
    """The message and the log of a failure that would come again."""
    lacking: _Lacking | None = None
    """It is stored so that a later run skips this attempt."""


class Linked(NamedTuple):
    output: bytes
    log: str
    error_log: str
    syncs_grid: bool


@dataclasses.dataclass(frozen=True)
class Link:
    request: BuildRequest
    inputs: Sequence[Input]
    compiled: Sequence[CompiledSource]
    cache: Cache
    to_ptx: bool = False
    exact_options: Sequence[str] | None = None
    """Passed to the linker in place of those that follow from the request and the inputs."""
    needed: Sequence[str] = ()
    """Symbols beside the declared ones that an input with its own arithmetic may have to keep."""

    def run(self) -> Linked:
        request = self.request
        backend = libraries.backend()
        strict = settings.current().check_prototypes
        numbered = {f"input {number}": item for number, item in enumerate(self.inputs)}
        parts = {
            part: f"{item.kind.name} {item.digest} {item.builtin} {item.made_by}"
            for part, item in numbered.items()
        }
        labels = {part: f"{part} ({item.name})" for part, item in numbered.items()}
        derived = self.exact_options is None
        parts["options"] = repr((self._options(), request.options.lto, derived, self.needed))
        parts["linker"] = backend.identity
        parts["prototypes"] = repr(strict and self._declarations)
        for number, source in enumerate(self._checked_sources):
            part = f"source {number}"
            parts[part] = keys.digest(source.identity, source.user_manifest)
            labels[part] = f"the text of {source.code.name} or its headers"
        key = keys.Key("link", request.name, parts, labels)
        entry = self.cache.fetch(key, lambda: self._attempt(backend))
        notes = entry.notes_as(_Notes)
        if notes.failure:
            raise LinkError(*notes.failure)
        if notes.lacking:
            return self._with(_Lacking(*notes.lacking)).run()
        for warning in notes.warnings:
            warnings.warn(warning, stacklevel=2)
        return Linked(entry.blobs[0], notes.log, notes.error_log, notes.syncs_grid)

    def _attempt(self, backend: libraries.Backend) -> Entry:
        """Link. A failure that has a way around it is stored, so that later runs go there."""
        from .diagnosis import DEBUG_FLAG_CONFLICT, is_debug_fault

        try:
            entry = self._link(backend)
        except (LinkError, WorkerError) as error:
            options = self.request.options
            is_known = DEBUG_FLAG_CONFLICT in error.log or (options.debug and is_debug_fault(error))
            if not (is_known and options.lto and self.request.ir) or self.to_ptx:
                raise
            entry = Entry((), _Notes(failure=(error.message, error.log))._asdict())
        entry.storable = all(source.user_manifest for source in self._checked_sources)
        return entry

    @property
    def _checked_sources(self) -> list[CompiledSource]:
        """Return the sources whose C++ types the check reads, which equal code does not show."""
        if not (settings.current().check_prototypes and self._declarations):
            return []
        return [source for source in self.compiled if not source.code.builtin]

    def _lacking(self, log: str, given: Sequence[checks.Checked]) -> _Lacking | None:
        """Return what may mend a failed link."""
        from . import lto_step
        from .diagnosis import calls_device_runtime, register_excess, undefined_names

        if self.exact_options is not None:
            return None
        has_runtime = any(item.builtin and item.kind is Kind.ARCHIVE for item in self.inputs)
        if not has_runtime and self.request.device_runtime and calls_device_runtime(log):
            return _Lacking(device_runtime=True)
        # launch_bounds limits the kernel alone, and the option also what it calls.
        limit = self.request.options.max_registers
        if (excess := register_excess(log)) and (not limit or excess.limit < limit):
            return _Lacking(max_registers=excess.limit)
        missing = [name for name in undefined_names(log) if name not in self.needed]
        codes = (code for item in given for code in item.codes)
        if missing and any(lto_step.has_own_arithmetic(code, self._options()) for code in codes):
            return _Lacking(symbols=[*self.needed, *missing])
        return None

    def _with(self, lacking: _Lacking) -> Link:
        request = self.request
        if lacking.symbols:
            return dataclasses.replace(self, needed=lacking.symbols)
        if lacking.device_runtime and request.device_runtime:
            return dataclasses.replace(self, inputs=[*self.inputs, request.device_runtime()])
        options = dataclasses.replace(request.options, max_registers=lacking.max_registers)
        return dataclasses.replace(self, request=dataclasses.replace(request, options=options))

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
        from . import checks, overrides, own_definitions, prototypes, runner
        from .diagnosis import Diagnosis

        request = self.request
        apart = own_definitions.separated(self.inputs, request.target, backend, self._as_ptx)
        given = [checks.check(item, request.target.arch, backend) for item in apart]
        checked = self._as_linked(given, backend)
        notes = [item.warning for item in checked if item.warning]
        diagnosis = Diagnosis(request, backend, checked, self._symbols_of)
        options = self._options()
        ltoir = [item for item in checked if item.has_ltoir]
        if ltoir and self.exact_options is None:
            if not backend.library:
                raise libraries.needs_nvjitlink(f"The LTO-IR in {ltoir[0].input.label}")
            options.append("-lto")
        if self.to_ptx:
            notes += [left_out(item.input) for item in checked if not item.has_ltoir]
            checked = [_only_ltoir(item) for item in ltoir]
            if not checked:
                raise LinkError("PTX can only be produced from LTO-IR, and no input has any.")
            diagnosis = dataclasses.replace(diagnosis, checked=checked)
        elif backend.library:
            checked = overrides.settled(checked, diagnosis)
            diagnosis = dataclasses.replace(diagnosis, checked=checked)
        declared = self._declarations if settings.current().check_prototypes else ()
        definitions = prototypes.Definitions(request, self.compiled, given, self.cache, backend)
        inputs = [item.input for item in checked]
        is_plain = self.exact_options is None and not request.options.debug
        prunes = is_plain and all(item.made_by for item in inputs)
        tasks = [
            lambda: prototypes.check(declared, definitions),
            lambda: runner.run(backend, inputs, options, request.name, prunes=prunes),
        ]
        # The check may run tools, and a second worker can link meanwhile.
        done = side_by_side(tasks, lambda: bool(backend.library) and pool.size() > 1)
        verdict, result = cast(tuple[prototypes.Verdict, Result], done)
        activity.count("link")
        notes += verdict.warnings
        # nvJitLink reports a mismatch or a duplicate on stderr, and returns a cubin all the same.
        if settings.current().check_prototypes:
            merged = (_only_ltoir(item).input for item in ltoir)
            log = prototypes.without_harmless_reports(
                result.error_log, checked, merged, definitions, verdict, diagnosis.reported_mismatch
            )
            result = result._replace(error_log=log)
        if result.output is None or runner.MULTIPLY_DEFINED.search(result.error_log):
            if lacking := self._lacking(result.error_log, given):
                return Entry((), _Notes(lacking=lacking)._asdict())
            error = diagnosis.explain(result)
            error._tool_status = result.status
            raise error
        output = result.output.rstrip(b"\0") if self.to_ptx else result.output
        kernel = None if all(item.builtin for item in self.inputs) else request.ir
        syncs_grid = kernel is not None and grid_sync.syncs_grid(output, kernel.entry_name)
        return Entry((output,), _Notes(result.log, result.error_log, notes, syncs_grid)._asdict())

    def _as_linked(
        self, given: list[checks.Checked], backend: libraries.Backend
    ) -> list[checks.Checked]:
        """Return the inputs with the images that the linker is to take."""
        from . import lto_step

        target, options = self.request.target, self._options()
        if self.exact_options is not None:
            return given
        # Like the hosts, a link without lto=True has an LTO step only if an input needs one.
        wants_lto = self.request.options.lto or self.to_ptx or "-lto" in options
        if not wants_lto and (plain := lto_step.without_ltoir(given, target.arch)):
            return plain
        if not backend.library:
            return given
        names = sorted({*self.needed, *(declaration.name for declaration in self._declarations)})
        return [lto_step.with_own_arithmetic(i, names, options, target, backend) for i in given]

    def _as_ptx(self, source: Input) -> Input:
        return compile_source(source, self.request, self.cache, as_ptx=True).code

    def _symbols_of(self, source: Input) -> list[str]:
        return [symbol.name for symbol in ptx.defined_symbols(self._as_ptx(source).data)]


def left_out(item: Input) -> str:
    return (
        f"Not adding {item.label} as it is not optimizable at link time, "
        "and `ignore_nonlto == True`."
    )


def _only_ltoir(item: checks.Checked) -> checks.Checked:
    def has_ltoir(data: bytes) -> bool:
        return any(code.kind is Kind.LTOIR for code in reader.read(data).codes)

    data, parts = item.input.data, tuple(filter(has_ltoir, item.input.parts))
    if item.input.kind is Kind.ARCHIVE and not parts:
        data = archive.write(filter(has_ltoir, (member.data for member in archive.members(data))))
    return dataclasses.replace(item, input=dataclasses.replace(item.input, data=data, parts=parts))
