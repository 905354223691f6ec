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

    def __init__(self, jobs: list[tuple[Any, Any]], device: int, progress: bool) -> None:
        self._jobs = jobs
        self._device = device
        self._pending = collections.deque(range(len(jobs)))
        self._errors: dict[int, Exception] = {}
        self._finished: set[int] = set()
        self._all_finished = threading.Event()
        self._lock = threading.Lock()
        self._progress = progress
        self._advance()

    def done(self) -> bool:
        return self._all_finished.is_set()

    def wait(self, timeout: float | None = None) -> None:
        """Raise ``PrecompileError`` if any job failed, or ``TimeoutError``."""
        from . import dispatch

        if not dispatch.may_wait():
            self._pending.clear()
            for index in sorted({*range(len(self._jobs))} - self._finished):
                self._compile(index)
        if timeout is None:
            concurrency.wait(self._all_finished)
        elif not self._all_finished.wait(timeout):
            raise TimeoutError(f"{len(self._finished)} of {len(self._jobs)} kernels are ready.")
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

    def _work(self) -> None:
        while True:
            try:
                index = self._pending.popleft()
            except IndexError:
                return
            self._compile(index)

    def _compile(self, index: int) -> None:
        from numba.cuda.cudadrv import devices

        kernel, signature = self._jobs[index]
        try:
            devices.get_context(self._device)  # a new thread would otherwise get device 0
            kernel.compile(offline.argument_types(kernel, signature))
        except Exception as error:
            self._errors[index] = error
        finally:
            self._advance(index)

    def _advance(self, *finished: int) -> None:
        with self._lock:
            if self.done():
                return
            self._finished.update(finished)
            count, total = len(self._finished), len(self._jobs)
            try:
                if self._progress and total:
                    bar = "#" * (_BAR_WIDTH * count // total)
                    failed = f", {len(self._errors)} failed" if self._errors else ""
                    line = f"\rCompiling [{bar:{_BAR_WIDTH}}] {count}/{total}{failed}"
                    print(line, end="\n" * (count == total), file=sys.stderr, flush=True)
            except (OSError, ValueError):
                self._progress = False
            if count == total:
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
    handle = Precompilation(pairs, device, _is_interactive() if progress is None else progress)
    with concurrency.with_helpers():
        try:
            # One thread is in the front end while each of the others waits for a worker.
            threads = 0 if wait and not dispatch.may_wait() else pool.size() + 1
            for _ in range(min(len(pairs), threads)):
                concurrency.in_background(handle._work)
            if wait:
                handle.wait()
        except KeyboardInterrupt:
            handle._pending.clear()
            raise
    return handle
