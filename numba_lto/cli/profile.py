"""Present kernel reports as a table, or as a timeline in the Trace Event format."""

import json
import os
import re
from collections.abc import Sequence

from ..process.activity import STAGES, Guess, KernelReport, Step, guesses
from ..toolkit.unused_variables import nested_names


def _row(*cells: object) -> str:
    return "".join(f"{cell:>10.3f}" if isinstance(cell, float) else f"{cell:>10}" for cell in cells)


def _lines(report: KernelReport, name: str, *notes: str) -> list[str]:
    """Return the row with the kernel's times, registers, spills and stack, and its notes."""
    registers = ["?", *re.findall(r"[Uu]sed (\d+) registers", report.link_log)][-1]
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report.link_log)))
    stacks = map(int, re.findall(r"(\d+) (?:bytes (?:cumulative )?)?stack", report.link_log))
    cells = report.seconds, *map(report.seconds_in, STAGES), registers, spills, max([0, *stacks])
    return [f"{_row(*cells)}  {name}", *(f"{'':82}  {note}" for note in notes if note)]


def _not_inlined(report: KernelReport) -> str:
    """Name the functions that the kernel still calls."""
    called = (f for f in report.functions if f"entry function '{f}'" not in report.link_log)
    names = ", ".join(dict.fromkeys("::".join(nested_names(name)) or name for name in called))
    return names and f"not inlined: {names}"


def table(reports: Sequence[KernelReport]) -> str:
    heads = _row("total", *STAGES, "registers", "spills", "stack")
    lines = ["Compile time in seconds", f"{heads}  kernel"]
    for each in sorted(reports, key=lambda report: -report.seconds):
        lines += _lines(each, each.name, each.outcome(), each.origins(), _not_inlined(each))
    totals = [sum((report.seconds_in(stage) for report in reports), 0.0) for stage in STAGES]
    hits = [not report.ran_tools for report in reports if not isinstance(report.spec, str)]
    summary = f"{len(hits)} kernels: {sum(hits)} hits, {hits.count(False)} misses"
    total = sum((report.seconds for report in reports), 0.0)
    lines.append(f"{_row(total, *totals, '', '', '')}  {summary}")
    if guesses:
        lines.append(f"Built ahead: {len(guesses)} guesses, {sum(g.is_used for g in guesses)} used")
    for guess in guesses:
        fate = f"builder {guess.builder or 'not ready'}: {_fate(guess)}"
        note = f"not built ahead: {guess.obstacle}" if guess.obstacle else fate
        lines += _lines(guess.report or KernelReport(guess.name, 0.0), guess.name, note)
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
