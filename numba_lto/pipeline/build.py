"""Run the stages of one build."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..binaries.model import Kind
from ..cache.layers import Cache
from ..errors import CompileError, LinkError, WorkerError
from ..process import activity
from ..process.concurrency import side_by_side
from ..process.workers import pool
from ..toolkit import libraries
from .link.stage import Link, Linked
from .nvrtc_stage import CompiledSource, compile_source
from .nvvm_stage import KernelCode, compile_kernel
from .request import BuildRequest, Input


class Built(NamedTuple):
    linked: Linked
    kernel_log: str
    log: str
    """What all the tools said."""
    sources: Sequence[CompiledSource] = ()
    unlinked: Sequence[Input] = ()
    """The code of a build that ends before the link."""


def build(request: BuildRequest, cache: Cache, *, to_ptx: bool = False) -> Built:
    if request.options.lto and not libraries.can_optimize_at_link_time():
        raise libraries.needs_nvjitlink(f"lto=True on {request.name}")
    try:
        return _build(request, cache, to_ptx)
    except (LinkError, WorkerError) as error:
        from .link.diagnosis import is_debug_fault

        if to_ptx or not (request.options.debug and request.options.lto and is_debug_fault(error)):
            raise
    plain = dataclasses.replace(request, options=dataclasses.replace(request.options, lto=False))
    built = _build(plain, cache, to_ptx)
    warnings.warn(
        f"{request.name} was linked without LTO, because this nvJitLink cannot combine LTO with "
        "debug=True. Pass lto=False to silence this, or lineinfo=True instead of debug=True.",
        stacklevel=2,
    )
    return built


def _kernel_code(request: BuildRequest, cache: Cache) -> KernelCode:
    finished = [request.ir.code] if request.ir and request.ir.code else []
    try:
        if request.ir and request.ir.modules:
            return compile_kernel(request, cache, lto=request.options.lto)
    except CompileError as error:
        if not finished:
            raise
        warn_of_lost_lines(request.name, error)
    return KernelCode(finished, "")


def warn_of_lost_lines(name: str, error: Exception) -> None:
    warnings.warn(
        f"{name} is linked without line information for its Python code. To have that, pass "
        f"lto=False.\n\n{error}",
        stacklevel=2,
    )


def _build(request: BuildRequest, cache: Cache, to_ptx: bool) -> Built:
    given = list(dict.fromkeys(request.inputs))
    if request.cooperative and request.device_runtime:
        given.append(request.device_runtime())
    sources = [item for item in given if item.kind is Kind.SOURCE]
    tasks: list[Callable[[], Any]] = [functools.partial(_kernel_code, request, cache)]
    tasks += [functools.partial(compile_source, source, request, cache) for source in sources]
    kernel, *results = side_by_side(tasks, pool.size)
    compiled: dict[Input, CompiledSource] = dict(zip(sources, results, strict=True))

    distinct: dict[str, Input] = {}
    for item in given:
        if source := compiled.get(item):
            source.warn_once()
            distinct.setdefault(source.identity, source.code)
        else:
            distinct.setdefault(item.digest, item)
    inputs = [*kernel.images, *distinct.values()]
    linked = Link(request, inputs, results, cache, to_ptx).run()
    logs = [kernel.log, *(source.log for source in results), linked.error_log, linked.log]
    if report := activity.current_report():
        report.link_log = linked.log
        compiled_apart = re.findall(r"Function properties for (\S+)$", linked.log, re.MULTILINE)
        report.functions = [name for name in compiled_apart if name.encode() in linked.output]
    return Built(linked, kernel.log, "\n".join(filter(None, map(str.strip, logs))), results)
