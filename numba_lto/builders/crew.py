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


class Errand:
    """A kernel on its way through the queue and a builder."""

    def __init__(self, wanted: Wanted, rank: int) -> None:
        self.wanted: Wanted | None = wanted
        """None once it is settled, so that it keeps no kernel alive."""
        self.priority = cores.Priority(rank)
        name = source_tier.kernel_name(wanted.kernel)
        arguments = ", ".join(map(str, wanted.argtypes))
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
        self._pending: collections.deque[Errand] = collections.deque()
        self._feeders = 0
        self._packing = threading.Lock()

    @property
    def is_ready(self) -> bool:
        return SERVER.is_ready

    @property
    def is_ahead(self) -> bool:
        """Tell whether the server will have loaded the front end before the program could."""
        return SERVER.is_ready or SERVER.started_early

    def queue(
        self, own: Wanted | None, others: Sequence[Wanted], *, are_certain: bool
    ) -> dict[Wanted, Errand]:
        """Queue the kernel that has just missed, if it is given, and behind it the others."""
        # The driver's linker needs the program's context.
        if SERVER.has_ended or not (own or others) or libraries.backend().library is None:
            return {}
        if not (size := server.room()):
            return {}
        ranked = enumerate(others, 1)
        errands = {w: Errand(w, cores.URGENT if are_certain else rank) for rank, w in ranked}
        with self._lock:
            self._pending.extend(errands.values())
            if own:
                errands[own] = Errand(own, cores.URGENT)
                errands[own].is_guess = are_certain
                self._pending.appendleft(errands[own])
            while self._feeders < size and (errand := self._take()):
                # The thread does not share the caller's context, so it is no part of that build.
                run = contextvars.Context().run
                thread = threading.Thread(None, run, "numba_lto", [self._feed, errand], daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # out of threads, or the interpreter is shutting down
                    errand.settle()
                else:
                    self._feeders += 1
        return errands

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

    def join(self, errand: Errand, proof: Fingerprint | None = None) -> None:
        """Wait for the errand, unless it was packed with other values than `proof` has read."""
        cores.hurry(errand.priority)
        if proof is None or (
            errand.packed.wait(STALL_SECONDS) and errand.key_parts == proof.key_parts
        ):
            concurrency.about_to_wait()
            with concurrency.stoppable(self._cancel):
                concurrency.wait(errand.settled)

    def withdraw(self, errand: Errand) -> None:
        """Settle the errand, unless a builder has begun it."""
        with self._lock:
            if not errand.is_sent:
                errand.settle()

    def stop(self) -> None:
        self._cancel()
        SERVER.end()

    def _cancel(self) -> None:
        """Drop the queue, and kill the builders."""
        with self._lock:
            while self._pending:
                self._pending.pop().settle()
        connection.kill_all()

    def _take(self) -> Errand | None:
        while self._pending:
            errand = self._pending.popleft()
            if not errand.settled.is_set():
                errand.is_taken = True
                if errand.is_guess:
                    activity.note_guess(errand.guess)
                return errand
        return None

    def _feed(self, errand: Errand | None) -> None:
        feeder = _Feeder(self._lock, self._packing)
        while errand:
            feeder.perform(errand)
            done = errand
            with self._lock:
                errand = self._take()
                self._feeders -= errand is None
            done.settle()  # only now, so that the launch which waits finds its next kernel taken
        feeder.close()


class _Feeder:
    def __init__(self, lock: "threading.RLock", packing: threading.Lock) -> None:
        """Keep the `lock`, which stops an errand from being withdrawn as it is sent."""
        self._lock, self._packing = lock, packing
        self._builder: Connection | None = None

    def perform(self, errand: Errand) -> None:
        guess = errand.guess
        try:
            if wanted := errand.wanted:
                self._build(errand, wanted)
        except Unavailable:
            guess.obstacle = "" if SERVER.is_dismissed else "the build server is lost"
        except (Unprovable, pickle.PicklingError) as why:
            guess.obstacle = str(why)
        except Exception as error:
            if not SERVER.is_dismissed:
                guess.obstacle = f"its builder is lost ({type(error).__name__}: {error})"
            self.close()
        if guess.obstacle:
            activity.logger.debug("%s is not built ahead: %s", guess.name, guess.obstacle)
            if not errand.is_guess:
                activity.note_guess(guess)

    def _build(self, errand: Errand, wanted: Wanted) -> None:
        if SERVER.has_ended:
            raise Unavailable
        # Side by side under the GIL, the first order would be ready no sooner than the last.
        with self._packing:
            builder, order = self._pack(wanted)
        errand.key_parts = order.key_parts
        errand.packed.set()
        builder.wait_until_ready()
        cores.priority.set(errand.priority)
        core = cores.take(max(pool.size(), 1))
        with self._lock:
            errand.is_sent = not errand.settled.is_set()
        if not errand.is_sent:
            cores.release(core)
            self.close()  # the packer takes it that the builder has all that was packed
            return
        errand.guess.builder = builder.pid
        activity.logger.debug("builder %d takes %s", builder.pid, errand.guess.name)
        done = builder.fill(order, core)
        for stage, runs in done.runs.items():
            if stage != "frontend" or not errand.is_guess:
                activity.count(stage, runs)
        errand.guess.report, errand.guess.obstacle = done.report, done.obstacle

    def _pack(self, wanted: Wanted) -> tuple[Connection, Order]:
        carrier = wanted.host.carrier
        proof = Fingerprint(carrier.rules, wanted.kernel, wanted.argtypes)
        carrier.check(proof)
        builder = self._builder_for(wanted.host, proof)
        try:
            parcel = builder.packer.pack(wanted.kernel, wanted.argtypes, proof)
        except pickle.PicklingError:
            self.close()
            raise
        around, settings = Surroundings.of_program(), carrier.settings()
        order = Order(around, carrier.folder, settings, parcel, wanted.arch, proof.key_parts)
        return builder, order

    def _builder_for(self, host: SomeHost, proof: Fingerprint) -> Connection:
        if not (self._builder and self._builder.suits(host, proof.used)):
            self.close()
            self._builder = Connection(host, proof, self._builder)
        return self._builder

    def close(self) -> None:
        if self._builder:
            self._builder.close()
