"""Which kernels go to the builders: those that the program used before, and those it has listed."""

import contextlib
import contextvars
import functools
import json
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ... import activity, concurrency, delegation, forks, settings
from ...binaries.model import Arch
from ...cache import layers
from ...errors import Error
from ...pipeline.link import runner
from ...toolchain import libraries
from ...workers import cores, pool
from .. import decorated, hosts, prefetch, source_tier
from ..protocol import ArgTypes, Dispatcher, KernelSpec, SomeHost
from . import group
from .group import Group, Job
from .record import Record, Use

_MOST_PREFETCHED = 64
_CORES_TO_SPARE = 4


class Wanted(NamedTuple):
    host: SomeHost
    kernel: Dispatcher
    argtypes: ArgTypes
    arch: Arch


Build = Callable[[SomeHost, Dispatcher, ArgTypes, Arch], object]


def _is_on() -> bool:
    chosen = settings.current()
    is_possible = chosen.cache in ("on", "all") and layers.current().store is not None
    return chosen.ahead and is_possible and delegation.program is None


class Guesses:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._lock = forks.lock()
        self._reset()
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        self._record: Record | None = None
        self._jobs: weakref.WeakKeyDictionary[
            Dispatcher, dict[tuple[ArgTypes, Arch], tuple[Group, Job] | None]
        ] = weakref.WeakKeyDictionary()
        """None for what the program has built itself. Nothing is guessed twice."""

    def _current_record(self) -> Record | None:
        store = layers.current().store
        if not (store and _is_on()) or decorated.deferred_signatures is not None:
            return None
        if self._record is None or self._record.store.root != store.root:
            self._record = Record(store)
        return self._record

    def join(self, kernel: Dispatcher, argtypes: ArgTypes, arch: Arch) -> Job | None:
        """The program needs this kernel now. The cache's locks make it share a builder's work."""
        with self._lock:
            taken = self._jobs.setdefault(kernel, {}).setdefault((argtypes, arch), None)
        if taken and not taken[0].withdraw(taken[1]):
            cores.hurry(taken[1].priority)
        return taken and taken[1]

    def remember(self, wanted: Wanted, job: Job | None, report: activity.KernelReport) -> None:
        if job:
            job.guess.is_used = report.hit
        with self._lock:
            if (record := self._current_record()) and (use := _use(*wanted[:3])):
                record.note(use, was_compiled=not report.hit)

    def save(self) -> None:
        with self._lock:
            if self._record:
                self._record.save()

    def stop(self) -> None:
        """End all builders, and wait until they are gone."""
        group.end_all()

    def after_miss(self, host: SomeHost, spec: KernelSpec, *, loads: bool) -> Group | None:
        """Start on the remembered kernels that exist by now. `loads` readies the front end."""
        if not host.may_wait():
            return None
        with self._lock:
            record = self._current_record()
            # A new kernel or signature always misses, which says nothing about the others.
            if not record or _use(host, spec.dispatcher, spec.argtypes) not in record.uses:
                return None
            found = dict(self._remembered(record, spec.request.target.arch))
            # One core is the program's.
            started = found and pool.size() > 1 and self._start([*found.values()], 1, loads)
            if not started:
                return None
            record.note_guesses(found)
            return started

    def _remembered(self, record: Record, arch: Arch) -> Iterator[tuple[Use, Wanted]]:
        kernels = decorated.by_name(source_tier.kernel_name)
        for use in record.uses:
            if kernel := kernels.get((use.kernel, use.number)):
                with contextlib.suppress(Exception):
                    host = hosts.of(kernel)
                    argtypes = host.types_from_json(json.loads(use.signature))
                    if (argtypes, arch) not in self._jobs.get(kernel, ()):
                        yield use, Wanted(host, kernel, argtypes, arch)

    def queue(self, listed: Sequence[Wanted]) -> None:
        """Have builders start on kernels that the program is certain to need."""
        with self._lock:
            new = [w for w in dict.fromkeys(listed) if w[2:] not in self._jobs.get(w.kernel, ())]
            if len(new) > 1 and _is_on() and pool.size() > 1:
                self._start(new, cores.URGENT, loads=True)
                for host, kernel, argtypes, arch in new[:_MOST_PREFETCHED]:
                    with contextlib.suppress(Exception):
                        spec = host.describe(kernel, argtypes, arch)
                        prefetch.start_for_later(host, spec, layers.current())

    def wait_for(self, wanted: Wanted) -> None:
        if taken := self._jobs.get(wanted.kernel, {}).get((wanted.argtypes, wanted.arch)):
            concurrency.about_to_wait()
            with concurrency.stoppable(taken[0].stop):
                concurrency.wait(taken[1].settled)

    def _start(self, listed: Sequence[Wanted], rank: int, loads: bool) -> Group | None:
        # The driver's linker needs the program's context.
        if libraries.backend().library is None or not (size := group.room()):
            return None
        jobs = [
            Job(_title(wanted), functools.partial(self._build_if_proven, wanted), rank and rank + n)
            for n, wanted in enumerate(listed)
        ]
        started = Group(jobs, size, functools.partial(_at_rest, listed, loads))
        for wanted, job in zip(listed, jobs, strict=True):
            self._jobs.setdefault(wanted.kernel, {})[wanted.argtypes, wanted.arch] = started, job
        started.start()
        if loads and size >= _CORES_TO_SPARE:
            contextvars.Context().run(_start_workers, started.size - 1)
        return started

    def _build_if_proven(self, wanted: Wanted) -> None:
        """Any other kernel's front end may have effects, which must not happen twice."""
        spec = wanted.host.describe(*wanted[1:])
        if not source_tier.prove(wanted.host, spec).is_vouched:
            self._build(*wanted)


def _use(host: SomeHost, kernel: Dispatcher, argtypes: ArgTypes) -> Use | None:
    with contextlib.suppress(Error):  # some types cannot be recorded
        if (number := decorated.number_of(kernel)) is not None:
            signature = json.dumps(host.types_to_json(argtypes))
            return Use(source_tier.kernel_name(kernel), number, signature)
    return None


def _start_workers(count: int) -> None:
    """The cores are idle while the front end loads, and each builder will want a worker."""
    cores.priority.set(cores.Priority(1))
    for _ in range(count):
        concurrency.in_background(runner.warm_up)


def _title(wanted: Wanted) -> str:
    arguments = ", ".join(map(str, wanted.argtypes))
    return f"{source_tier.kernel_name(wanted.kernel)}({arguments}) for {wanted.arch}"


@contextlib.contextmanager
def _at_rest(listed: Iterable[Wanted], loads: bool) -> Iterator[None]:
    """What is loaded before the fork is loaded once for all builders."""
    by_host = {wanted.host: wanted for wanted in listed}
    for host, wanted in by_host.items() if loads else ():
        with contextlib.suppress(Exception):
            request = host.describe(*wanted[1:]).request
            request.environment.find_toolkit(), request.target.ir_arch
        host.load_front_end()
    with contextlib.ExitStack() as stack:
        for host in by_host:
            stack.enter_context(host.lock)
        yield
