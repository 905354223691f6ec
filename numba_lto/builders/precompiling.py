"""``numba_lto.precompile``: make many kernels ready to launch, in parallel."""

import collections
import contextlib
import math
import sys
import threading
from collections.abc import Iterable

from ..errors import PrecompileError, SettingError
from ..host import hosts, switch
from ..kernels.protocol import Dispatcher, Wanted
from ..process import concurrency, forks
from ..process.workers import pool
from ..toolkit import architectures
from . import guessing

_BAR_WIDTH = 30


class Precompilation:
    """The handle that ``precompile`` returns."""

    def __init__(self, jobs: list[tuple[Dispatcher, object]], device: int, progress: bool) -> None:
        self._jobs, self._device = jobs, device
        self._pending = collections.deque(range(len(jobs)))
        self._outcomes: dict[int, Exception | None] = {}
        """The error of each job that has ended, if it has one."""
        self._begin(has_threads=True, progress=progress)
        forks.reset_in_child(self._begin)

    def _begin(self, *, has_threads: bool = False, progress: bool = False) -> None:
        self._has_threads, self._progress = has_threads, progress
        self._lock, self._all_finished = threading.Lock(), threading.Event()
        self._advance()

    def done(self) -> bool:
        """Return whether every job has finished or failed."""
        return self._all_finished.is_set()

    def wait(self, timeout: float | None = None) -> None:
        """Wait for every job, and raise `PrecompileError` if any failed.

        Args:
            timeout: The seconds after which to raise `TimeoutError`. The jobs then go on.
        """
        if not self.done() and not (self._has_threads and _may_wait()):
            self._pending.clear()
            for index in [each for each in range(len(self._jobs)) if each not in self._outcomes]:
                self._compile(index)
        try:
            concurrency.wait(self._all_finished, math.inf if timeout is None else timeout)
        except concurrency.Overdue:
            ready = f"{len(self._outcomes)} of {len(self._jobs)} kernels are ready."
            raise TimeoutError(ready) from None
        if failures := {index: error for index, error in sorted(self._outcomes.items()) if error}:
            lines = [f"{len(failures)} of {len(self._jobs)} kernels failed to compile."]
            for index, error in failures.items():
                kernel = self._jobs[index][0]
                name = getattr(kernel, "__qualname__", repr(kernel))
                lines.append(f"\n--- {name} (job {index}): {type(error).__name__}: {error}")
            together = PrecompileError("\n".join(lines))
            together.errors = list(failures.values())
            raise together

    def _wanted(self) -> list[Wanted]:
        wanted = []
        for kernel, signature in self._jobs:
            with contextlib.suppress(Exception):  # `_compile` reports it
                host = hosts.of(kernel)
                arch = architectures.of_device(host.current_capability() or ())
                wanted.append(Wanted(host, kernel, host.argument_types(kernel, signature), arch))
        return wanted

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._compile(self._pending.popleft())

    def _compile(self, index: int) -> None:
        kernel, signature = self._jobs[index]
        try:
            host = hosts.of(kernel)
            host.compile_on(self._device, kernel, host.argument_types(kernel, signature))
        except Exception as error:
            self._outcomes[index] = error
        finally:
            self._outcomes.setdefault(index, None)
            self._advance()

    def _advance(self) -> None:
        with self._lock:
            outcomes, total = list(self._outcomes.values()), len(self._jobs)
            count, errors = len(outcomes), len(outcomes) - outcomes.count(None)
            if self._progress and total and not self.done():
                bar, failed = "#" * (_BAR_WIDTH * count // total), f", {errors} failed"
                line = f"\rCompiling [{bar:{_BAR_WIDTH}}] {count}/{total}{failed if errors else ''}"
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="\n" * (count == total), file=sys.stderr, flush=True)
            if count == total:
                self._all_finished.set()


def _may_wait() -> bool:
    return all(host.may_wait() for host in hosts.usable())


def _is_interactive() -> bool:
    stream = sys.stderr
    is_open = stream is not None and not getattr(stream, "closed", False)
    return "ipykernel" in sys.modules or (is_open and stream.isatty())


def precompile(
    jobs: Iterable[tuple[Dispatcher, object]], *, wait: bool = True, progress: bool | None = None
) -> Precompilation:
    """Compile many kernels side by side, and load them on the current GPU.

    It switches numba_lto on. If any job fails, the others finish and `PrecompileError` is raised.

    Args:
        jobs: Pairs of a kernel and a signature, in any form that `build` takes.
        wait: If False, it returns at once, and a launch joins the build of its kernel.
        progress: Whether to show a bar. By default there is one on a terminal or in a notebook.

    Returns:
        A handle with ``done()`` and ``wait(timeout=None)``.

    Example::

        numba_lto.precompile([(scale, (x, out)), (scale, "void(float64[::1], float64[::1])")])
    """
    switch.enable()
    if {activation.is_simulated() for activation in hosts.activations()} == {True}:
        return Precompilation([], 0, progress=False)  # the simulator compiles nothing
    hosts.require_support("numba_lto.precompile")
    pairs = list(jobs)
    for job in pairs:
        if not isinstance(job, tuple | list) or len(job) != 2:
            raise SettingError(f"precompile takes (kernel, signature) pairs, and got {job!r}.")
    owners = [a for a in hosts.activations() for kernel, _ in pairs if a.owns(kernel)]
    device = owners[0].host().current_device() if owners and not owners[0].obstacle() else 0
    handle = Precompilation(pairs, device, _is_interactive() if progress is None else progress)
    with concurrency.with_helpers():
        try:
            # One thread is in the front end while each of the others waits for a worker.
            threads = 0 if wait and not _may_wait() else pool.size() + 1
            with guessing.certain_of(handle._wanted()):
                for _ in range(min(len(pairs), threads)):
                    concurrency.in_background(handle._work)
            if wait:
                handle.wait()
        except KeyboardInterrupt:
            handle._pending.clear()
            raise
    return handle
