"""What was built, why, and how long it took: the counts, the log and the profiler's feed."""

import contextvars
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from . import settings
from .concurrency import after_fork

STAGES = ("frontend", "nvvm", "nvrtc", "link")
logger = logging.getLogger("numba_lto")


@dataclass
class Step:
    stage: str
    subject: str
    start: float
    seconds: float = 0.0
    miss: str | None = None
    """Why the result was not in the cache; None for a hit."""
    thread: int = field(default_factory=threading.get_ident)


@dataclass
class KernelReport:
    name: str
    start: float
    job: object = None
    """The dispatcher and its argument types."""
    seconds: float = 0.0
    steps: list[Step] = field(default_factory=list)
    link_log: str = ""
    thread: int = field(default_factory=threading.get_ident)

    @property
    def hit(self) -> bool:
        return all(step.miss is None for step in self.steps)

    def seconds_in(self, stage: str) -> float:
        """The longest step's, since the steps of one stage overlap."""
        return max((step.seconds for step in self.steps if step.stage == stage), default=0.0)

    def outcome(self) -> str:
        if self.hit:
            return "hit (source tier)"
        missed = [step for step in self.steps if step.miss is not None]
        reasons = "; ".join(
            f"{step.stage} {step.subject}: {step.miss}"
            if step.stage == "nvrtc"
            else f"{step.stage}: {step.miss}"
            for step in missed
        )
        if all(step.stage == "frontend" for step in missed):
            return f"hit (content tier; {reasons})"
        return f"miss ({reasons})"


listeners: list[Callable[[KernelReport], None]] = []
_report: contextvars.ContextVar[KernelReport | None] = contextvars.ContextVar("r", default=None)
_counts = dict.fromkeys(STAGES, 0)
_counts_lock = threading.Lock()


def stats() -> dict[str, int]:
    """Count the runs really made in this process: ``frontend``, ``nvvm``, ``nvrtc``, ``link``."""
    return dict(_counts)


def count(stage: str) -> None:
    with _counts_lock:
        _counts[stage] += 1


@after_fork
def _count_afresh() -> None:
    global _counts, _counts_lock
    _counts, _counts_lock = dict.fromkeys(STAGES, 0), threading.Lock()


def current_report() -> KernelReport | None:
    return _report.get()


def leave_report() -> None:
    """From here on, this thread's steps belong to no kernel."""
    _report.set(None)


@contextmanager
def kernel(name: str, job: object) -> Iterator[KernelReport]:
    report = KernelReport(name, time.perf_counter(), job)
    token = _report.set(report)
    try:
        yield report
    finally:
        _report.reset(token)
    report.seconds = time.perf_counter() - report.start
    report.steps.sort(key=lambda step: STAGES.index(step.stage))
    _configure_log(settings.current().log)
    logger.info("%s: %s", name, report.outcome())
    for listener in listeners:
        listener(report)


@contextmanager
def step(stage: str, subject: str) -> Iterator[Step]:
    record = Step(stage, subject, time.perf_counter())
    yield record
    record.seconds = time.perf_counter() - record.start
    if report := _report.get():
        report.steps.append(record)


@functools.lru_cache(maxsize=1)
def _configure_log(level: str | None) -> None:
    if level is None:
        return
    logger.setLevel(level.upper())
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("numba_lto: %(message)s"))
        logger.addHandler(handler)
