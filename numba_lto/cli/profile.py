"""Present kernel reports as a table, or as a timeline in the Trace Event format."""

import json
import os
import re
from collections.abc import Sequence

from ..process.activity import STAGES, Guess, KernelReport, Step, guesses
from ..toolkit.unused_variables import nested_names


def _resources(report: KernelReport) -> tuple[str, int, int]:
    """Return the kernel's registers, and the bytes of its spills and of its stack."""
    registers = re.findall(r"[Uu]sed (\d+) registers", report.link_log)
    spills = re.findall(r"(\d+) bytes spill stores", report.link_log)
    stacks = re.findall(r"(\d+) (?:bytes (?:cumulative )?)?stack", report.link_log)
    return (registers[-1] if registers else "?"), sum(map(int, spills)), max(map(int, [0, *stacks]))


def _not_inlined(report: KernelReport) -> str:
    """Name the functions that the kernel still calls."""
    called = (
        name for name in report.functions if f"entry function '{name}'" not in report.link_log
    )
    names = ", ".join(dict.fromkeys("::".join(nested_names(name)) or name for name in called))
    return names and f"not inlined: {names}"


def table(reports: Sequence[KernelReport]) -> str:
    def row(*cells: object) -> str:
        return "".join(
            f"{cell:>10.3f}" if isinstance(cell, float) else f"{cell:>10}" for cell in cells
        )

    lines = [
        "Compile time in seconds",
        row("total", *STAGES, "registers", "spills", "stack") + "  kernel",
    ]
    for report in sorted(reports, key=lambda report: -report.seconds):
        times = [report.seconds_in(stage) for stage in STAGES]
        lines.append(f"{row(report.seconds, *times, *_resources(report))}  {report.name}")
        notes = report.outcome(), report.origins(), _not_inlined(report)
        lines += (f"{'':82}  {note}" for note in notes if note)
    totals = [sum((report.seconds_in(stage) for report in reports), 0.0) for stage in STAGES]
    hits = [not report.ran_tools for report in reports if not isinstance(report.spec, str)]
    summary = f"{len(hits)} kernels: {sum(hits)} hits, {hits.count(False)} misses"
    total = sum((report.seconds for report in reports), 0.0)
    lines.append(f"{row(total, *totals, '', '', '')}  {summary}")
    if guesses:
        used = sum(guess.is_used for guess in guesses)
        lines.append(f"Built ahead: {len(guesses)} guesses, {used} used")
    for guess in guesses:
        report = guess.report or KernelReport(guess.name, 0.0)
        times = [report.seconds_in(stage) for stage in STAGES]
        lines.append(f"{row(report.seconds, *times, *_resources(report))}  {guess.name}")
        if guess.obstacle:
            lines.append(f"{'':82}  not built ahead: {guess.obstacle}")
        else:
            lines.append(f"{'':82}  builder {guess.builder or 'not ready'}: {_fate(guess)}")
    return "\n".join(lines)


def _fate(guess: Guess) -> str:
    outcome = guess.report.outcome() if guess.report else "not finished"
    return f"{outcome}; {'used' if guess.is_used else 'not used'}"


def is_trace(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(4096)
    text = head.decode(json.detect_encoding(head), "ignore")
    return bool(re.match(r'\s*\{\s*("displayTimeUnit":\s*"ms",\s*)?"traceEvents"\s*:', text))


def trace(reports: Sequence[KernelReport]) -> str:
    origin = min((report.start for report in reports), default=0.0)
    threads: dict[int, int] = {}
    events: list[dict[str, object]] = []

    def add(name: str, category: str, span: KernelReport | Step, pid: int, details: object) -> None:
        thread = threads.setdefault(span.thread, len(threads) + 1)
        times = {"ts": (span.start - origin) * 1e6, "dur": span.seconds * 1e6}
        place = {"pid": pid, "tid": thread}
        events.append({"name": name, "cat": category, "ph": "X", **times, **place, "args": details})

    own = [(report, "kernel", report.outcome(), os.getpid()) for report in reports]
    ahead = [(g.report, "guess", _fate(g), g.builder) for g in guesses if g.report]
    for report, category, outcome, pid in own + ahead:
        add(report.name, category, report, pid, {"outcome": outcome})
        for step in report.steps:
            miss, source = (str(step.miss), None) if step.miss else (None, step.origin.value)
            name = f"{step.stage} {step.subject}"
            add(name, step.stage, step, pid, {"miss": miss, "from": source})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
