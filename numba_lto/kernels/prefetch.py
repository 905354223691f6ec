"""Prefetching: workers and compilers start before the program needs their results.

Results only ever reach a kernel through the cache, so a wrong guess costs time and nothing else.
Errors are dropped: the build that needs the source meets them again.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import Future

from ..binaries.model import Kind
from ..cache.folder import Folder
from ..cache.keys import Key
from ..cache.layers import Cache, noting_entries
from ..host import hosts
from ..host.link_items import is_settled_source
from ..pipeline import nvrtc_stage, nvvm_stage
from ..pipeline.request import BuildRequest, Target
from ..process import activity, forks
from ..process.concurrency import in_background, side_by_side
from ..process.workers import pool
from . import decorated
from .protocol import Host, KernelSpec, Result, SomeHost, Spec

_MOST_LOOKED_AT = 64
_lock = forks.lock()
_running: dict[object, Future[None]] = {}
"""What is being compiled for later kernels. Each future takes itself out when it is done."""
_ptx_targets: dict[Folder | None, Target] = {}
"""For each store, this has the target of the PTX that was asked of its last new kernel."""


def start(host: Host[Spec, Result], spec: Spec, cache: Cache, *, look_ahead: bool) -> None:
    """Compile the kernel's own sources, and ready a worker if the kernel is new."""
    if pool.size() == 0:
        return
    if tasks := list(_tasks(host, spec, cache).values()):
        in_background(functools.partial(side_by_side, tasks, lambda: pool.size() - 1))
    if not pool.has_idle_worker() and not cache.knows(Key("nvvm", spec.request.name, {})):
        warm_up(workers=1)
    if look_ahead:
        _look_ahead(spec, cache)


def warm_up(workers: int) -> None:
    """Start so many workers, and import the parts of the pipeline that only a miss needs."""
    from ..pipeline import nvrtc_job  # noqa: F401
    from ..pipeline.link import lto_step, overrides, runner  # noqa: F401
    from ..pipeline.link.prototypes import check, definitions  # noqa: F401

    for _ in range(min(pool.size(), workers)):
        in_background(runner.warm_up)


def expect_ptx(target: Target, cache: Cache) -> None:
    """Note that the program has asked for a new kernel's PTX, as it may for the next one's."""
    _ptx_targets[cache.store] = target


def start_ptx(request: BuildRequest, cache: Cache) -> None:
    """Compile PTX beside the link, for a program that hands each kernel's PTX to CuPy."""
    target = _ptx_targets.pop(cache.store, None)
    if target and cache.store and request.options.lto and pool.size() > 1:
        request = dataclasses.replace(request, target=target)
        task = functools.partial(nvvm_stage.compile_kernel, request, cache, lto=False)
        in_background(functools.partial(_for_later, task))


def _for_later(task: Callable[[], object]) -> None:
    activity.leave_report()
    with noting_entries():  # a bundle is not to have what no kernel has used
        task()


def _tasks(host: Host[Spec, Result], spec: Spec, cache: Cache) -> dict[object, Callable[[], None]]:
    """Return a task for each of the kernel's sources, by what it compiles."""
    with contextlib.suppress(Exception):
        items, request = host.foresee(spec)
        return {
            (item, request.options, request.target.arch): functools.partial(
                _compile, host, item, request, cache
            )
            for item in filter(is_settled_source, items)
        }
    return {}


def _compile(host: Host[Spec, Result], item: object, request: BuildRequest, cache: Cache) -> None:
    source = host.read(item)
    if source.kind is Kind.SOURCE:
        nvrtc_stage.compile_source(source, request, cache)


def _look_ahead(current: KernelSpec, cache: Cache) -> None:
    """Start on the sources of the kernels that were decorated next, and may be launched soon."""
    with _lock:
        decorated.expected.pop(current.dispatcher, None)
        for _ in range(_MOST_LOOKED_AT):
            has_room = len(_running) < pool.size() - 2  # two workers are left for real work
            if not (has_room and (kernel := decorated.next_expected())):
                break
            with contextlib.suppress(Exception):
                host = hosts.of(kernel)
                start_for_later(host, host.describe(kernel, (), current.request.target.arch), cache)


def start_for_later(host: SomeHost, spec: KernelSpec, cache: Cache) -> None:
    with _lock:
        for key, task in _tasks(host, spec, cache).items():
            if key not in _running and len(_running) < pool.size():
                _running[key] = started = in_background(functools.partial(_for_later, task))
                started.add_done_callback(functools.partial(_running.pop, key))


@forks.reset_in_child
def _forget_running() -> None:
    _running.clear()
