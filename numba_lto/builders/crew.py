"""The queue of kernels for the builders. Each builder has a thread here that feeds it.

Nothing here hands a result to a kernel. Builders only fill the cache, so one can be killed at any
moment.
"""

import collections
import contextlib
import contextvars
import pickle
import threading
from collections.abc import Mapping, Sequence

from ..cache import layers
from ..kernels import prefetch, source_tier
from ..kernels.protocol import SomeHost, Wanted
from ..process import activity, concurrency, forks
from ..process.workers import cores, pool
from ..proof.fingerprint import Fingerprint
from ..proof.values import Unprovable
from ..toolkit import libraries
from . import connection, server
from .connection import STALL_SECONDS, Connection
from .messages import Order, Surroundings
from .server import SERVER, Unavailable

_MOST_PREFETCHED = 64


class Job:
    def __init__(self, wanted: Wanted, rank: int) -> None:
        self.wanted: Wanted | None = wanted
        """None once it is settled, so that it keeps no kernel alive."""
        self.priority = cores.Priority(rank)
        name, arguments = (
            source_tier.kernel_name(wanted.kernel),
            ", ".join(map(str, wanted.argtypes)),
        )
        self.guess = activity.Guess(f"{name}({arguments}) for {wanted.arch}")
        self.is_guess = True
        """False for the kernel whose own miss sent it to a builder."""
        self.is_taken = self.is_sent = False
        self.key_parts: Mapping[str, str] | None = None
        """What the kernel read when it was packed."""
        self.packed, self.settled = threading.Event(), threading.Event()

    def settle(self) -> None:
        self.wanted = None
        self.packed.set()
        self.settled.set()


class Crew:
    def __init__(self) -> None:
        self._lock = forks.lock()
        self._reset()
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        self._pending: collections.deque[Job] = collections.deque()
        self._feeders = 0

    @property
    def is_ready(self) -> bool:
        return SERVER.is_ready

    @property
    def is_ahead(self) -> bool:
        """Whether the server will have loaded the front end before the program could."""
        return SERVER.is_ready or SERVER.started_early

    def queue(
        self, own: Wanted | None, others: Sequence[Wanted], *, are_certain: bool
    ) -> dict[Wanted, Job]:
        """Queue the kernel that has just missed, if it is given, and behind it the others."""
        # The driver's linker needs the program's context.
        if SERVER.has_ended or not (own or others) or libraries.backend().library is None:
            return {}
        if not (size := server.room()):
            return {}
        jobs = {w: Job(w, cores.URGENT if are_certain else n) for n, w in enumerate(others, 1)}
        with self._lock:
            self._pending.extend(jobs.values())
            if own:
                jobs[own] = Job(own, cores.URGENT)
                jobs[own].is_guess = are_certain
                self._pending.appendleft(jobs[own])
            while self._feeders < size and (job := self._take()):
                # The thread does not share the caller's context, so it is no part of that build.
                run = contextvars.Context().run
                thread = threading.Thread(None, run, "numba_lto", [self._feed, job], daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # out of threads, or the interpreter is shutting down
                    job.settle()
                else:
                    self._feeders += 1
        return jobs

    def start_sources(self, listed: Sequence[Wanted], *, are_certain: bool) -> None:
        """Have the workers compile these kernels' sources, which a builder would do one by one."""

        def start() -> None:
            cores.priority.set(cores.Priority(cores.URGENT if are_certain else 1))
            for host, kernel, argtypes, arch in listed[:_MOST_PREFETCHED]:
                with contextlib.suppress(Exception):
                    spec = host.describe(kernel, argtypes, arch)
                    prefetch.start_for_later(host, spec, layers.current())

        if listed and self._feeders:
            contextvars.Context().run(concurrency.in_background, start)

    def join(self, job: Job, proof: Fingerprint | None = None) -> None:
        """Wait for the job, unless it was packed with other values than the `proof` has read."""
        cores.hurry(job.priority)
        if proof is None or (job.packed.wait(STALL_SECONDS) and job.key_parts == proof.key_parts):
            concurrency.about_to_wait()
            with concurrency.stoppable(self._cancel):
                concurrency.wait(job.settled)

    def withdraw(self, job: Job) -> None:
        """Settle the job, unless a builder has begun it."""
        with self._lock:
            if not job.is_sent:
                job.settle()

    def stop(self) -> None:
        self._cancel()
        SERVER.end()

    def _cancel(self) -> None:
        """Drop the queue, and kill the builders."""
        with self._lock:
            while self._pending:
                self._pending.pop().settle()
        connection.kill_all()

    def _take(self) -> Job | None:
        while self._pending:
            job = self._pending.popleft()
            if not job.settled.is_set():
                job.is_taken = True
                if job.is_guess:
                    activity.note_guess(job.guess)
                return job
        return None

    def _feed(self, job: Job | None) -> None:
        feeder = _Feeder(self._lock)
        while job:
            feeder.perform(job)
            done = job
            with self._lock:
                job = self._take()
                self._feeders -= job is None
            done.settle()  # only now, so that the launch which waits finds its next kernel taken
        feeder.close()


class _Feeder:
    def __init__(self, lock: "threading.RLock") -> None:
        """`lock` keeps a job from being withdrawn as it is sent."""
        self._lock = lock
        self._builder: Connection | None = None

    def perform(self, job: Job) -> None:
        guess = job.guess
        try:
            if wanted := job.wanted:
                self._build(job, wanted)
        except Unavailable:
            guess.obstacle = "the build server is lost"
        except (Unprovable, pickle.PicklingError) as why:
            guess.obstacle = str(why)
        except Exception as error:
            guess.obstacle = f"its builder is lost ({type(error).__name__}: {error})"
            self.close()
        if guess.obstacle:
            activity.logger.debug("%s is not built ahead: %s", guess.name, guess.obstacle)
            if not job.is_guess:
                activity.note_guess(guess)

    def _build(self, job: Job, wanted: Wanted) -> None:
        if SERVER.has_ended:
            raise Unavailable
        proof = Fingerprint(wanted.host.carrier.rules, wanted.kernel, wanted.argtypes)
        wanted.host.carrier.check(proof)
        builder = self._builder_for(wanted.host, proof)
        try:
            parcel = builder.packer.pack(wanted.kernel, wanted.argtypes, proof)
        except pickle.PicklingError:
            self.close()
            raise
        host, settings = wanted.host.carrier.folder, wanted.host.carrier.settings()
        order = Order(
            Surroundings.of_program(), host, settings, parcel, wanted.arch, proof.key_parts
        )
        job.key_parts = proof.key_parts
        job.packed.set()
        builder.wait_until_ready()
        cores.priority.set(job.priority)
        core = cores.take(max(pool.size(), 1))
        with self._lock:
            job.is_sent = not job.settled.is_set()
        if not job.is_sent:
            cores.release(core)
            self.close()  # the packer takes it that the builder has all that was packed
            return
        job.guess.builder = builder.pid
        activity.logger.debug("builder %d takes %s", builder.pid, job.guess.name)
        done = builder.fill(order, core)
        for stage, runs in done.runs.items():
            if stage != "frontend" or not job.is_guess:
                activity.count(stage, runs)
        job.guess.report, job.guess.obstacle = done.report, done.obstacle

    def _builder_for(self, host: SomeHost, proof: Fingerprint) -> Connection:
        if not (self._builder and self._builder.suits(host, proof.used)):
            self.close()
            self._builder = Connection(host, proof, self._builder)
        return self._builder

    def close(self) -> None:
        if self._builder:
            self._builder.close()
