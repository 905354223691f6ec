"""What was built, why, and how long it took: the counts, the log and the profiler's feed."""

import contextvars
import enum
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .. import settings
from ..errors import SettingError
from . import forks

STAGES = ("frontend", "nvvm", "nvrtc", "link")


class Cause(enum.Enum):
    """Why a result was not in the cache. The value is how that is said, around a detail."""

    NEW = "not built before"
    CHANGED = "{}"
    UPGRADED = "numba_lto was upgraded"
    LOST = "its entry is missing or damaged"
    CACHE_OFF = "the cache is off"
    NOT_WANTED = "NUMBA_LTO_CACHE is content"
    UNPROVABLE = "cannot be proven: {}"
    VERIFIED = "verified"


@dataclass(frozen=True)
class Miss:
    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return self.cause.value.format(self.detail)


class Origin(enum.Enum):
    """Where a result was found."""

    BUNDLE = "a bundle"
    LOCAL = "the local cache"
    REMOTE = "the remote cache"


@dataclass
class Step:
    stage: str
    subject: str
    start: float
    seconds: float = 0.0
    miss: Miss | None = None
    """Why the result was not in the cache; None for a hit."""
    origin: Origin = Origin.LOCAL
    is_taken: bool = True
    """False for a look that found nothing, which is not reported."""
    thread: int = field(default_factory=threading.get_ident)


@dataclass
class KernelReport:
    name: str
    start: float
    spec: object = None
    """The kernel, as its host described it, or the name of a compile that is for no kernel."""
    seconds: float = 0.0
    steps: list[Step] = field(default_factory=list)
    link_log: str = ""
    functions: list[str] = field(default_factory=list)
    """The symbols of those that the cubin has, with the kernel's own."""
    thread: int = field(default_factory=threading.get_ident)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Forget the steps of this block if it fails, since they will be taken again."""
        count = len(self.steps)
        try:
            yield
        except Exception:
            del self.steps[count:]
            raise

    def adopt_misses(self, built: "KernelReport") -> None:
        """Show a builder's work in place of the hits that it led to."""
        missed = {(step.stage, step.subject): step for step in built.steps if step.miss}
        self.steps = [s if s.miss else missed.get((s.stage, s.subject), s) for s in self.steps]

    @property
    def hit(self) -> bool:
        return all(step.miss is None for step in self.steps)

    @property
    def ran_tools(self) -> bool:
        return any(step.miss is not None and step.stage != "frontend" for step in self.steps)

    def seconds_in(self, stage: str) -> float:
        """Return for how long any step of the stage was under way. They may overlap."""
        total = reached = 0.0
        spans = ((s.start, s.start + s.seconds) for s in self.steps if s.stage == stage)
        for start, end in sorted(spans):
            total, reached = total + max(end - max(start, reached), 0), max(end, reached)
        return total

    def origins(self) -> str:
        """Say where each hit came from."""
        hits = [(step.origin, step.stage) for step in self.steps if step.miss is None]
        stages: dict[Origin, list[str]] = {}
        for origin, stage in dict.fromkeys(hits):
            stages.setdefault(origin, []).append(stage)
        return "; ".join(f"{', '.join(s)} from {origin.value}" for origin, s in stages.items())

    def outcome(self) -> str:
        if self.hit:
            return "hit" if isinstance(self.spec, str) else "hit (source tier)"
        missed = [step for step in self.steps if step.miss is not None]
        reasons = "; ".join(
            f"{step.stage} {step.subject}: {step.miss}"
            if step.stage == "nvrtc"
            else f"{step.stage}: {step.miss}"
            for step in missed
        )
        return f"miss ({reasons})" if self.ran_tools else f"hit (content tier; {reasons})"


@dataclass
class Guess:
    """A kernel that was given to a builder."""

    name: str
    builder: int = 0
    report: KernelReport | None = None
    """None until the builder has finished."""
    is_used: bool = False
    """The program needed the kernel, and had nothing left to build."""
    obstacle: str = ""
    """Why no builder could build it."""


guesses: list[Guess] = []
"""Those whose turn has come. They are kept only for `listeners`."""
listeners: list[Callable[[KernelReport], None]] = []
_report: contextvars.ContextVar[KernelReport | None] = contextvars.ContextVar("r", default=None)
_counting = forks.lock()
_runs = dict.fromkeys(STAGES, 0)


@forks.reset_in_child
def _forget_runs() -> None:
    _runs.update(dict.fromkeys(STAGES, 0))


def stats() -> dict[str, int]:
    """Count how often each compiler has run for this process. All zeros mean nothing was compiled.

    Returns:
        A dict with ``frontend``, ``nvvm``, ``nvrtc`` (which includes nvcc) and ``link``. The
        last three include the kernels that were built ahead, and ``frontend`` does not.

    Example::

        kernel[blocks, threads](x)
        print(numba_lto.stats())  # {'frontend': 0, 'nvvm': 0, 'nvrtc': 0, 'link': 0} after a hit
    """
    return dict(_runs)


def count(stage: str, runs: int = 1) -> None:
    with _counting:
        _runs[stage] += runs


def note_guess(guess: Guess) -> None:
    if listeners:
        guesses.append(guess)


def current_report() -> KernelReport | None:
    return _report.get()


def leave_report() -> None:
    """Let this thread's steps belong to no kernel from here on."""
    _report.set(None)


@contextmanager
def kernel(spec: object) -> Iterator[KernelReport]:
    report = KernelReport(str(spec), time.perf_counter(), spec)
    token = _report.set(report)
    try:
        yield report
    finally:
        _report.reset(token)
    report.seconds = time.perf_counter() - report.start
    report.steps.sort(key=lambda step: STAGES.index(step.stage))
    is_remote = any(step.origin is Origin.REMOTE for step in report.steps)
    origins = f"; {report.origins()}" if is_remote else ""
    logger.info("%s: %s%s", report.name, report.outcome(), origins)
    for listener in listeners:
        listener(report)


@contextmanager
def step(stage: str, subject: str) -> Iterator[Step]:
    record = Step(stage, subject, time.perf_counter())
    yield record
    record.seconds = time.perf_counter() - record.start
    if record.is_taken and (report := _report.get()):
        report.steps.append(record)


class _Logger(logging.LoggerAdapter[logging.Logger]):
    """Follows NUMBA_LTO_LOG from the first message on."""

    def isEnabledFor(self, level: int) -> bool:
        with suppress(SettingError):  # the next build reports it
            _configure(self.logger, settings.current().log)
        return self.logger.isEnabledFor(level)


@functools.lru_cache(maxsize=1)
def _configure(log: logging.Logger, level: str | None) -> None:
    if level:
        log.setLevel(level.upper())
    if level and not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("numba_lto: %(message)s"))
        log.addHandler(handler)
        log.propagate = False  # a host may give the root logger a handler later


logger = _Logger(logging.getLogger("numba_lto"))
