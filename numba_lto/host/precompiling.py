"""``numba_lto.precompile``: make many kernels ready to launch, in parallel."""

import collections
import sys
import threading
from collections.abc import Iterable
from typing import Any

from .. import concurrency
from ..errors import PrecompileError, SettingError
from ..workers import pool
from . import offline, switch

_BAR_WIDTH = 30


class Precompilation:
    """The handle that ``precompile`` returns."""

    def __init__(self, jobs: list[tuple[Any, Any]], progress: bool) -> None:
        self._jobs = jobs
        self._pending = collections.deque(enumerate(jobs))
        self._errors: dict[int, Exception] = {}
        self._finished = 0
        self._all_finished = threading.Event()
        self._lock = threading.Lock()
        self._progress = progress
        self._advance(0)

    def done(self) -> bool:
        return self._all_finished.is_set()

    def wait(self, timeout: float | None = None) -> None:
        """Raise ``PrecompileError`` if any job failed, or ``TimeoutError``."""
        if timeout is None:
            concurrency.wait(self._all_finished)
        elif not self._all_finished.wait(timeout):
            raise TimeoutError(f"{self._finished} of {len(self._jobs)} kernels are ready.")
        if self._errors:
            failures = sorted(self._errors.items())
            lines = [f"{len(failures)} of {len(self._jobs)} kernels failed to compile."]
            for index, error in failures:
                kernel = self._jobs[index][0]
                name = getattr(kernel, "__qualname__", repr(kernel))
                lines.append(f"\n--- {name} (job {index}): {type(error).__name__}: {error}")
            together = PrecompileError("\n".join(lines))
            together.errors = [error for _, error in failures]
            raise together

    def _work(self, device: int) -> None:
        from numba.cuda.cudadrv import devices

        while True:
            try:
                index, (kernel, signature) = self._pending.popleft()
            except IndexError:
                return
            try:
                devices.get_context(device)  # a new thread would otherwise get device 0
                kernel.compile(offline.argument_types(kernel, signature))
            except Exception as error:
                self._errors[index] = error
            finally:
                self._advance(1)

    def _advance(self, count: int) -> None:
        with self._lock:
            self._finished += count
            total = len(self._jobs)
            try:
                if self._progress and total:
                    bar = "#" * (_BAR_WIDTH * self._finished // total)
                    failed = f", {len(self._errors)} failed" if self._errors else ""
                    line = f"\rCompiling [{bar:{_BAR_WIDTH}}] {self._finished}/{total}{failed}"
                    print(line, end="\n" * (self._finished == total), file=sys.stderr, flush=True)
            except (OSError, ValueError):
                self._progress = False
            if self._finished == total:
                self._all_finished.set()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def precompile(
    jobs: Iterable[tuple[Any, Any]], *, wait: bool = True, progress: bool | None = None
) -> Precompilation:
    """Compile pairs of a kernel and a signature (or example arguments) for the current GPU.

    It switches numba_lto on. With ``wait=False`` it returns at once, and a launch joins the build
    of its kernel. `progress` defaults to a bar on a terminal or in a notebook.
    """
    switch.enable()
    from . import dispatch

    pairs = list(jobs)
    for job in pairs:
        if not isinstance(job, tuple | list) or len(job) != 2:
            raise SettingError(f"precompile takes (kernel, signature) pairs, and got {job!r}.")
    from numba.cuda.cudadrv import devices

    device = devices.get_context().device.id
    handle = Precompilation(pairs, _is_interactive() if progress is None else progress)
    with concurrency.with_helpers():
        try:
            if wait and not dispatch.may_wait():
                handle._work(device)
            # One thread is in the front end while each of the others waits for a worker.
            for _ in range(min(len(handle._pending), pool.size() + 1)):
                concurrency.in_background(lambda: handle._work(device))
            if wait:
                handle.wait()
        except KeyboardInterrupt:
            handle._pending.clear()
            raise
    return handle
