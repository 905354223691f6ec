"""Run the stages of one build."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .. import activity
from ..binaries.model import Kind
from ..cache.layers import Cache
from ..concurrency import side_by_side
from ..errors import LinkError, WorkerError
from ..toolchain import libraries
from . import range_loops
from .kernel_code import KernelCode, compile_kernel
from .linking import Link, Linked, ReturnsPointer
from .request import BuildRequest, Input
from .sources import CompiledSource, compile_source


class Built(NamedTuple):
    linked: Linked
    kernel_log: str
    log: str
    """What all the tools said."""


def build(request: BuildRequest, cache: Cache, *, to_ptx: bool = False) -> Built:
    if request.options.lto and not libraries.can_optimize_at_link_time():
        raise libraries.needs_nvjitlink(f"lto=True on {request.name}")
    request = range_loops.tightened(request, functools.partial(_trial_ptx, cache))
    try:
        return _build(request, cache, to_ptx)
    except (LinkError, WorkerError) as error:
        if to_ptx or not (request.options.debug and request.options.lto and _is_debug_fault(error)):
            raise
    plain = dataclasses.replace(request, options=dataclasses.replace(request.options, lto=False))
    built = _build(plain, cache, to_ptx)
    warnings.warn(
        f"{request.name} was linked without LTO, because this nvJitLink cannot combine LTO with "
        "debug=True. Pass lto=False to silence this, or lineinfo=True instead of debug=True.",
        stacklevel=2,
    )
    return built


def _trial_ptx(cache: Cache, request: BuildRequest) -> bytes:
    return _build(dataclasses.replace(request, is_trial=True), cache, to_ptx=True).linked.output


def _is_debug_fault(error: LinkError | WorkerError) -> bool:
    faults = ("Producer: 'LLVM", "debug compile units", "overlapping non-identical data")
    return any(fault in error.log for fault in faults)


def _build(request: BuildRequest, cache: Cache, to_ptx: bool) -> Built:
    try:
        return _compile_and_link(request, cache, to_ptx, ())
    except ReturnsPointer as retry:
        names = retry.names
    return _compile_and_link(request, cache, to_ptx, names)


def _compile_and_link(
    request: BuildRequest, cache: Cache, to_ptx: bool, keep_results: Collection[str]
) -> Built:
    def kernel_code() -> KernelCode:
        if request.ir is None:
            return KernelCode([], "")
        return compile_kernel(request, cache, lto=request.options.lto, keep_results=keep_results)

    given = list(dict.fromkeys(request.inputs))
    sources = [item for item in given if item.kind is Kind.SOURCE]
    tasks: list[Callable[[], Any]] = [kernel_code]
    tasks += [functools.partial(compile_source, source, request, cache) for source in sources]
    kernel, *results = side_by_side(tasks)
    compiled: dict[Input, CompiledSource] = dict(zip(sources, results, strict=True))

    distinct: dict[str, Input] = {}
    for item in given:
        if source := compiled.get(item):
            source.warn_once()
            distinct.setdefault(source.identity, source.code)
        else:
            distinct.setdefault(item.digest, item)
    inputs = [*kernel.images, *distinct.values()]
    linked = Link(request, inputs, results, cache, to_ptx, bool(keep_results)).run()
    logs = [kernel.log, *(source.log for source in results), linked.error_log, linked.log]
    if report := activity.current_report():
        report.link_log = linked.log
    return Built(linked, kernel.log, "\n".join(log.strip() for log in logs if log.strip()))
