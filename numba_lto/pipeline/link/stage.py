"""The link stage: check the inputs, link them, and explain a failure.

What only a real link needs is imported there, so that a hit does not load it.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ... import settings
from ...binaries import grid_sync
from ...binaries.model import Kind
from ...cache import keys
from ...cache.entry import Entry
from ...cache.layers import Cache
from ...errors import LinkError, WorkerError
from ...process import activity
from ...process.concurrency import side_by_side
from ...process.workers import pool
from ...toolkit import libraries
from ..nvrtc_stage import CompiledSource
from ..request import BuildRequest, Input

if TYPE_CHECKING:
    from .checks import Checked


class _Notes(NamedTuple):
    """Tells how an attempt ended. One that failed is stored so that a later run skips it."""

    log: str = ""
    error_log: str = ""
    warnings: Sequence[str] = ()
    syncs_grid: bool = False
    failure: str = ""
    lacks_device_runtime: bool = False
    max_registers: int = 0
    needed: Sequence[str] = ()


class Linked(NamedTuple):
    output: bytes
    log: str
    error_log: str
    syncs_grid: bool


@dataclass(frozen=True)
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
        entry = self.cache.fetch(self._key(), self._attempt)
        notes, request = entry.notes_as(_Notes), self.request
        if notes.failure:
            raise LinkError(notes.failure, notes.error_log)
        if notes.lacks_device_runtime and request.device_runtime:
            return replace(self, inputs=[*self.inputs, request.device_runtime()]).run()
        if notes.max_registers:
            options = replace(request.options, max_registers=notes.max_registers)
            return replace(self, request=replace(request, options=options)).run()
        if notes.needed:
            return replace(self, needed=notes.needed).run()
        for warning in notes.warnings:
            warnings.warn(warning, stacklevel=2)
        return Linked(entry.blobs[0], notes.log, notes.error_log, notes.syncs_grid)

    def _key(self) -> keys.Key:
        parts, labels = {}, {}
        for number, item in enumerate(self.inputs):
            part = f"input {number}"
            parts[part] = f"{item.kind.name} {item.digest} {item.builtin} {item.made_by}"
            labels[part] = f"{part} ({item.name})"
        derived = self.exact_options is None
        parts["options"] = repr((self._options(), self.request.options.lto, derived, self.needed))
        parts["linker"] = libraries.backend().identity
        is_checked = settings.current().check_prototypes
        parts["prototypes"] = repr(is_checked and self.request.declarations)
        for number, source in enumerate(self._checked_sources):
            part = f"source {number}"
            parts[part] = keys.digest(source.identity, source.user_manifest)
            labels[part] = f"the text of {source.code.name} or its headers"
        return keys.Key("link", self.request.name, parts, labels)

    @property
    def _checked_sources(self) -> list[CompiledSource]:
        """Return the sources whose C++ types the check reads, which equal code does not show."""
        if not (settings.current().check_prototypes and self.request.declarations):
            return []
        return [source for source in self.compiled if not source.code.builtin]

    def _options(self) -> list[str]:
        if self.exact_options is not None:
            return list(self.exact_options)
        options = self.request.options
        return [
            f"-arch={self.request.target.arch}",
            "-ptx" if self.to_ptx else "-verbose",
            *([f"-maxrregcount={options.max_registers}"] if options.max_registers else []),
            *options.link_options,
        ]

    def _attempt(self) -> Entry:
        """Link. A failure that has a way around it is stored, so that later runs go there."""
        from .diagnosis import DEBUG_FLAG_CONFLICT, is_debug_fault

        try:
            output, notes = self._link()
        except (LinkError, WorkerError) as error:
            options = self.request.options
            is_known = DEBUG_FLAG_CONFLICT in error.log or (options.debug and is_debug_fault(error))
            if not (is_known and options.lto and self.request.ir) or self.to_ptx:
                raise
            output, notes = b"", _Notes(failure=error.message, error_log=error.log)
        storable = all(source.user_manifest for source in self._checked_sources)
        return Entry((output,), notes._asdict(), storable)

    def _link(self) -> tuple[bytes, _Notes]:
        from . import checks, lto_step, overrides, runner
        from .diagnosis import Diagnosis
        from .prototypes import check, definitions

        request, cache, backend = self.request, self.cache, libraries.backend()
        apart = overrides.with_own_definitions(self.inputs, request, cache)
        given = [checks.check(item, request.target.arch, backend) for item in apart]
        checked, options = self._as_linked(given), self._options()
        notes = [item.warning for item in checked if item.warning]
        ltoir = [item for item in checked if item.has_ltoir]
        if ltoir and self.exact_options is None:
            if not backend.library:
                raise libraries.needs_nvjitlink(f"The LTO-IR in {ltoir[0].input.label}")
            options.append("-lto")
        if self.to_ptx:
            notes += [left_out(item.input) for item in checked if not item.has_ltoir]
            if not (checked := list(map(lto_step.only_ltoir, ltoir))):
                raise LinkError("PTX can only be produced from LTO-IR, and no input has any.")
        elif backend.library:
            checked = overrides.with_strong_definitions(Diagnosis(request, checked, cache))

        inputs, diagnosis = [item.input for item in checked], Diagnosis(request, checked, cache)
        is_plain = self.exact_options is None and not request.options.debug
        prunes = is_plain and all(item.made_by for item in inputs)
        is_checked, prototypes = settings.current().check_prototypes, check.Check(request)
        found = definitions.find(request, self.compiled, given, cache) if is_checked else ()
        tasks = [
            lambda: prototypes.confirm(found),
            lambda: runner.run(backend, inputs, options, request.name, prunes=prunes),
        ]
        # The check may run tools, and a second worker can link meanwhile.
        _, result = side_by_side(tasks, lambda: bool(backend.library) and pool.size() > 1)
        assert result
        activity.count("link")
        # nvJitLink reports a mismatch or a duplicate on stderr, and returns a cubin all the same.
        errors = result.error_log
        if is_checked:
            merged = (lto_step.only_ltoir(item).input for item in ltoir)
            errors = prototypes.without_harmless_reports(errors, diagnosis, merged)
        if result.output is None or runner.MULTIPLY_DEFINED.search(errors):
            if remedy := self._remedy(errors, given):
                return b"", remedy
            error = diagnosis.explain(result._replace(error_log=errors))
            error._tool_status = result.status
            raise error
        output = result.output.rstrip(b"\0") if self.to_ptx else result.output
        kernel = None if all(item.builtin for item in self.inputs) else request.ir
        syncs_grid = kernel is not None and grid_sync.syncs_grid(output, kernel.entry_name)
        return output, _Notes(result.log, errors, notes + prototypes.warnings, syncs_grid)

    def _as_linked(self, given: list[Checked]) -> list[Checked]:
        """Return the inputs with the images that the linker is to take."""
        from . import lto_step

        request, options = self.request, self._options()
        if self.exact_options is not None:
            return given
        # Like the hosts, a link without lto=True has an LTO step only if an input needs one.
        if not (request.options.lto or self.to_ptx or "-lto" in options):
            plain = [lto_step.without_ltoir(item, request.target.arch) for item in given]
            if not any(item.has_ltoir for item in plain):
                return plain
        if not libraries.backend().library:
            return given
        names = [*self.needed, *(declaration.name for declaration in request.declarations)]
        return [lto_step.with_own_arithmetic(i, names, options, request.target) for i in given]

    def _remedy(self, log: str, given: Sequence[Checked]) -> _Notes | None:
        """Return what may mend a failed link."""
        from . import diagnosis, lto_step

        if self.exact_options is not None:
            return None
        missing = [name for name in diagnosis.undefined_names(log) if name not in self.needed]
        has_runtime = any(item.builtin and item.kind is Kind.ARCHIVE for item in self.inputs)
        calls_runtime = any(re.match("(__)?cuda[A-Z]", name) for name in missing)
        if calls_runtime and self.request.device_runtime and not has_runtime:
            return _Notes(lacks_device_runtime=True)
        # launch_bounds limits the kernel alone, and the option also what it calls.
        limit = self.request.options.max_registers
        if (excess := diagnosis.register_excess(log)) and (not limit or excess[0] < limit):
            return _Notes(max_registers=excess[0])
        codes = (code for item in given for code in item.codes)
        if missing and any(lto_step.has_own_arithmetic(code, self._options()) for code in codes):
            return _Notes(needed=[*self.needed, *missing])
        return None


def left_out(item: Input) -> str:
    return (
        f"Not adding {item.label} as it is not optimizable at link time, "
        "and `ignore_nonlto == True`."
    )
