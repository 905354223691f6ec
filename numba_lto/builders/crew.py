"""The queue of kernels for the builders. Each builder has a thread here that feeds it.

Nothing here hands a result to a kernel. Builders only fill the cache, so one can be killed at any
moment.
"""

import collections
import contextlib
import threading
from collections.abc import Mapping, Sequence

from ..cache import layers
from ..kernels import prefetch, source_tier
from ..kernels.protocol import Wanted
from ..process import activity, concurrency, forks
from ..process.workers import cores, pool
from ..proof.fingerprint import Fingerprint
from ..proof.values import Unprovable
from ..toolkit import libraries
from .connection import STALL_SECONDS, Connection
from .server import SERVER, Unavailable, room

_MOST_PREFETCHED = 64
_lock = forks.lock()
_packing = forks.lock(patience=0)
_pending: "collections.deque[Errand]" = collections.deque()
_builders: set[Connection] = set()
"""One for each thread that is taking errands."""


class Errand:
    """A kernel on its way through the queue and a builder."""

    def __init__(self, wanted: Wanted, rank: int, *, is_guess: bool = True) -> None:
        self.wanted: Wanted | None = wanted
        """None once it is settled, so that it keeps no kernel alive."""
        self.priority = cores.Priority(rank)
        name = source_tier.kernel_name(wanted.kernel)
        arguments = ", ".join(map(str, wanted.argtypes))
        self.guess = activity.Guess(f"{name}({arguments}) for {wanted.arch}")
        self.is_guess = is_guess
        """False for the kernel whose own miss sent it to a builder."""
        self.is_taken = False
        self.key_parts: Mapping[str, str] | None = None
        """What the kernel read when it was packed."""
        self.packed, self.settled = threading.Event(), threading.Event()

    def settle(self) -> None:
        self.wanted = None
        self.packed.set()
        self.settled.set()

    def join(self, proof: Fingerprint | None = None) -> None:
        """Wait for it, unless it was packed with other values than `proof` has read."""
        self.priority.hurry()
        if proof and not (self.packed.wait(STALL_SECONDS) and self.key_parts == proof.key_parts):
            return
        concurrency.about_to_wait()
        try:
            concurrency.wait(self.settled)
        except BaseException:  # Ctrl-C stops all that is being built
            with _lock:
                while _pending:
                    _pending.pop().settle()
                for builder in _builders:
                    builder.kill()
            raise

    def withdraw(self) -> None:
        """Settle it, unless a builder has begun it."""
        with _lock:
            if not self.guess.builder:
                self.settle()


def queue(
    own: Wanted | None, others: Sequence[Wanted], *, are_certain: bool
) -> dict[Wanted, Errand]:
    """Queue the kernel that has just missed, if it is given, and behind it the others."""
    # The driver's linker needs the program's context.
    is_pointless = SERVER.has_ended or not (own or others) or libraries.backend().library is None
    if is_pointless or not (size := room()):
        return {}
    ranked = enumerate(others, 1)
    errands = {each: Errand(each, cores.URGENT if are_certain else rank) for rank, each in ranked}
    with _lock:
        _pending.extend(errands.values())
        if own:
            errands[own] = Errand(own, cores.URGENT, is_guess=are_certain)
            _pending.appendleft(errands[own])
        while len(_builders) < size and (errand := _take()):
            if concurrency.start_thread(_feed, builder := Connection(), errand):
                _builders.add(builder)
            else:
                errand.settle()
    return errands


def start_sources(listed: Sequence[Wanted], *, are_certain: bool) -> None:
    """Have the workers compile these kernels' sources, which a builder would do one by one."""

    def start() -> None:
        cores.priority.set(cores.Priority(cores.URGENT if are_certain else 1))
        for host, kernel, argtypes, arch in listed[:_MOST_PREFETCHED]:
            with contextlib.suppress(Exception):
                spec = host.describe(kernel, argtypes, arch)
                prefetch.start_for_later(host, spec, layers.current())

    if listed and _builders:
        concurrency.start_thread(start)


def _take() -> Errand | None:
    while _pending:
        errand = _pending.popleft()
        if not errand.settled.is_set():
            errand.is_taken = True
            if errand.is_guess:
                activity.note_guess(errand.guess)
            return errand
    return None


@forks.reset_in_child
def _forget() -> None:
    _pending.clear()
    while _builders:
        _builders.pop().close(kills=False)


def _feed(builder: Connection, errand: Errand | None) -> None:
    while done := errand:
        _perform(builder, done)
        with _lock:
            if not (errand := _take()):
                _builders.discard(builder)
                builder.close()
        done.settle()  # only now, so that the launch which waits finds its next kernel taken


def _perform(builder: Connection, errand: Errand) -> None:
    guess = errand.guess
    try:
        if wanted := errand.wanted:
            _build(builder, errand, wanted)
    except Unprovable as why:
        guess.obstacle = str(why)
    except Exception as error:
        builder.close()
        if not SERVER.is_dismissed:
            lost = f"its builder is lost ({type(error).__name__}: {error})"
            guess.obstacle = "the build server is lost" if SERVER.has_ended else lost
    if guess.obstacle:
        activity.logger.debug("%s is not built ahead: %s", guess.name, guess.obstacle)
        if not errand.is_guess:
            activity.note_guess(guess)


def _build(builder: Connection, errand: Errand, wanted: Wanted) -> None:
    if SERVER.has_ended:
        raise Unavailable
    # Side by side under the GIL, the first order would be ready no sooner than the last.
    with _packing:
        order = builder.prepare(wanted)
    errand.key_parts = order.key_parts
    errand.packed.set()
    builder.wait_until_ready()
    cores.priority.set(errand.priority)
    with contextlib.ExitStack() as core:
        core.enter_context(cores.one_of(pool.size()))
        with _lock:
            if errand.settled.is_set():  # withdrawn, but its packer counts it as sent
                return builder.close()
            errand.guess.builder = builder.pid
        activity.logger.debug("builder %d takes %s", builder.pid, errand.guess.name)
        done = builder.fill(order, core)
    for stage, runs in done.runs.items():
        if stage != "frontend" or not errand.is_guess:
            activity.count(stage, runs)
    errand.guess.report, errand.guess.obstacle = done.report, done.obstacle
