"""Present kernel reports as a table, or as a timeline in the Trace Event format."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from ..activity import STAGES, KernelReport


def _resources(report: KernelReport) -> tuple[str, int]:
    registers = re.findall(r"[Uu]sed (\d+) registers", report.link_log)
    spills = re.findall(r"(\d+) bytes spill stores", report.link_log)
    return (registers[-1] if registers else "?"), sum(map(int, spills))


def table(reports: Sequence[KernelReport]) -> str:
    def row(*cells: object) -> str:
        return "".join(
            f"{cell:>10.3f}" if isinstance(cell, float) else f"{cell:>10}" for cell in cells
        )

    lines = ["Compile time in seconds", row("total", *STAGES, "registers", "spills") + "  kernel"]
    for report in sorted(reports, key=lambda report: -report.seconds):
        times = [report.seconds_in(stage) for stage in STAGES]
        lines.append(f"{row(report.seconds, *times, *_resources(report))}  {report.name}")
        lines.append(f"{'':72}  {report.outcome()}")
    totals = [sum((report.seconds_in(stage) for report in reports), 0.0) for stage in STAGES]
    hits = sum(report.outcome().startswith("hit") for report in reports)
    summary = f"{len(reports)} kernels: {hits} hits, {len(reports) - hits} misses"
    total = sum((report.seconds for report in reports), 0.0)
    return "\n".join([*lines, f"{row(total, *totals, '', '')}  {summary}"])


def write_trace(path: str, reports: Sequence[KernelReport]) -> None:
    origin = min((report.start for report in reports), default=0.0)
    threads: dict[int, int] = {}

    def event(name: str, category: str, span: Any, details: dict[str, object]) -> dict[str, object]:
        return {
            "name": name,
            "cat": category,
            "ph": "X",
            "ts": (span.start - origin) * 1e6,
            "dur": span.seconds * 1e6,
            "pid": os.getpid(),
            "tid": threads.setdefault(span.thread, len(threads) + 1),
            "args": details,
        }

    events = []
    for report in reports:
        events.append(event(report.name, "kernel", report, {"outcome": report.outcome()}))
        events += [
            event(f"{step.stage} {step.subject}", step.stage, step, {"miss": step.miss})
            for step in report.steps
        ]
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"traceEvents": events, "displayTimeUnit": "ms"}, file)
