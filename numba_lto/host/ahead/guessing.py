"""Which kernels go to the builders: those that the program used before, and those it has listed."""

import contextlib
import contextvars
import json
import weakref
from collections.abc import Iterator, Sequence

from ... import activity, concurrency, forks
from ...binaries.model import Arch
from ...cache import layers
from ...errors import Error
from ...proof.values import Unprovable
from ...toolchain import libraries
from ...workers import cores
from .. import decorated, hosts, prefetch, source_tier
from ..protocol import ArgTypes, Dispatcher
from . import edits, server
from .connection import STALL_SECONDS
from .crew import Crew, Job, Wanted
from .record import Record, Use
from .server import SERVER

_MOST_PREFETCHED = 64
_certain: contextvars.ContextVar[Sequence[Wanted]] = contextvars.ContextVar("certain", default=())


@contextlib.contextmanager
def certain_of(listed: Sequence[Wanted]) -> Iterator[None]:
    """Have the first miss in this context send all these kernels to builders, and wait for them."""
    token = _certain.set(listed if len(listed) > 1 else ())
    try:
        yield
    finally:
        _certain.reset(token)


class Guesses:
    def __init__(self) -> None:
        self._lock, self._crew = forks.lock(), Crew()
        self._reset()
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        self._record: Record | None = None
        self._jobs: weakref.WeakKeyDictionary[
            Dispatcher, dict[tuple[ArgTypes, Arch], Job | None]
        ] = weakref.WeakKeyDictionary()
        """None for what the program builds itself. Nothing is guessed twice."""
        self._has_run_front_end = False

    def _current_record(self) -> Record | None:
        store = layers.current().store
        if not (store and edits.builds_ahead()) or decorated.deferred_signatures is not None:
            return None
        if self._record is None or self._record.store.root != store.root:
            self._record = Record(store)
        return self._record

    def after_miss(self, wanted: Wanted, stage: str) -> None:
        """Start builders on the other kernels, and wait if one of them will be first with this."""
        is_certain = wanted in _certain.get()
        # A server that is ahead of the program spares it the loading of the front end.
        is_ahead = (SERVER.is_ready or SERVER.started_early) and not self._has_run_front_end
        may_send = is_certain or (is_ahead and stage == "frontend")
        with self._lock:
            others = self._queue(wanted, is_certain=is_certain, may_send=may_send)
            job = self._job_of(wanted)
        if is_certain or stage != "frontend":
            _start_sources(others[:_MOST_PREFETCHED], cores.URGENT if is_certain else 1)
        if job and (is_certain or (job.is_taken and (may_send or SERVER.is_ready))):
            _start_sources([wanted], cores.URGENT)
            self._join(wanted, job, is_certain=is_certain)
        if job:
            self._crew.withdraw(job)

    def _job_of(self, wanted: Wanted) -> Job | None:
        """Return the kernel's job. If it has none, it gets none later."""
        return self._jobs.setdefault(wanted.kernel, {}).setdefault(wanted[2:], None)

    def _queue(self, wanted: Wanted, *, is_certain: bool, may_send: bool) -> list[Wanted]:
        """Return the kernels, other than `wanted`, that were queued."""
        record, guessed = self._current_record(), {}
        if is_certain:
            listed = list(dict.fromkeys(filter(self._is_new, _certain.get())))
        # A new kernel or signature always misses, which says nothing about the others.
        elif record and _use(wanted) in record.uses:
            guessed = dict(self._remembered(record, wanted.arch))
            listed = [*guessed.values()]
        else:
            return []
        others = [each for each in listed if each != wanted]
        own = [Job(wanted, cores.URGENT)] if may_send and self._is_new(wanted) else []
        if not ((own or others) and (size := _room())):
            return []
        if record:
            record.note_guesses(guessed)
        jobs = [Job(each, cores.URGENT if is_certain else n + 1) for n, each in enumerate(others)]
        for job in *own, *jobs:
            assert job.wanted
            job.is_guess = is_certain or job not in own
            self._jobs.setdefault(job.wanted.kernel, {})[job.wanted[2:]] = job
        self._crew.add(own, size, first=True)
        self._crew.add(jobs, size)
        return others

    def _is_new(self, wanted: Wanted) -> bool:
        return wanted[2:] not in self._jobs.get(wanted.kernel, ())

    def _remembered(self, record: Record, arch: Arch) -> Iterator[tuple[Use, Wanted]]:
        kernels = decorated.by_name(source_tier.kernel_name)
        for use in record.uses:
            if kernel := kernels.get((use.kernel, use.number)):
                with contextlib.suppress(Exception):
                    host = hosts.of(kernel)
                    argtypes = host.types_from_json(json.loads(use.signature))
                    if self._is_new(wanted := Wanted(host, kernel, argtypes, arch)):
                        yield use, wanted

    def _join(self, wanted: Wanted, job: Job, *, is_certain: bool = False) -> None:
        """Wait for the job, unless it was packed before a value that the kernel reads changed."""
        if job.settled.is_set():
            return
        cores.hurry(job.priority)
        if job.is_guess and not is_certain:
            try:
                proof = wanted.fingerprint().summary[0]
            except (Unprovable, RecursionError):
                return
            if not (job.packed.wait(STALL_SECONDS) and job.proof == proof):
                return
        concurrency.about_to_wait()
        with concurrency.stoppable(self._crew.cancel):
            concurrency.wait(job.settled)

    def note_built(self, wanted: Wanted, report: activity.KernelReport) -> None:
        """Note that the program has the kernel now. Call it before the report is published."""
        with self._lock:
            job = self._job_of(wanted)
        self._has_run_front_end |= any(s.miss and s.stage == "frontend" for s in report.steps)
        if job:
            self._crew.withdraw(job)
            if report.hit:
                self._join(wanted, job)  # its counts may still be on their way
            job.guess.is_used = report.hit
            if not job.is_guess and (built := job.guess.report):
                job.guess.report = None
                report.adopt_misses(built)
        with self._lock:
            if (record := self._current_record()) and (use := _use(wanted)):
                record.note(use, was_compiled=not report.hit)
                edits.FILES.note(sorted(report.files))

    def save(self) -> None:
        with self._lock:
            if self._record:
                self._record.save()

    def stop(self) -> None:
        """End the server and all builders."""
        self._crew.cancel()
        SERVER.end()


def _room() -> int:
    # The driver's linker needs the program's context.
    can_link = edits.builds_ahead() and libraries.backend().library is not None
    return server.room() if can_link and not SERVER.has_ended else 0


def _use(wanted: Wanted) -> Use | None:
    with contextlib.suppress(Error):  # some types cannot be recorded
        if (number := decorated.number_of(wanted.kernel)) is not None:
            signature = json.dumps(wanted.host.types_to_json(wanted.argtypes))
            return Use(source_tier.kernel_name(wanted.kernel), number, signature)
    return None


def _start_sources(listed: Sequence[Wanted], rank: int) -> None:
    """Have the workers compile these kernels' sources, which a builder would do one by one."""

    def start() -> None:
        cores.priority.set(cores.Priority(rank))
        for host, kernel, argtypes, arch in listed:
            with contextlib.suppress(Exception):
                spec = host.describe(kernel, argtypes, arch)
                prefetch.start_for_later(host, spec, layers.current())

    if listed:
        contextvars.Context().run(concurrency.in_background, start)
