"""Compile latency beside the stock hosts. On a GPU, every result is checked against NumPy.

With no GPU, kernels go through `numba_lto.build`, and the baseline is numba_lto with no cache and
no workers. That is only good for trying this script.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from runs import Run, Runner, Setup


class Row(NamedTuple):
    title: str
    ours: Setup
    baseline: Setup | None
    baseline_side: str = "stock"
    measure: str = "seconds"
    builds_nothing: bool = False


FIRST = Setup()
SECOND = Setup(after=FIRST)
EDIT = SECOND._replace(edit="function")
HEADER = SECOND._replace(edit="header")
THREADS = Setup("threads")
CACHED = Setup(after=Setup(cache_option=True), cache_option=True)
# The last run launched one half of the kernels, and this one launches the other.
MISGUESSED = Setup(after=Setup("threads", half=0), edit="function", half=1)


def beside_not_ahead(title, setup):
    return Row(title, setup, setup._replace(ahead=False), "numba_lto")


# Stock compiles one kernel at a time whatever the threads, so its first run serves three rows.
MAIN = {
    "first": Row("first run", FIRST, FIRST),
    "edit": Row("after an edit to a shared device function", EDIT, EDIT),
    "header": Row("after an edit to a shared header", HEADER, HEADER),
    "second": Row("second run", SECOND, SECOND, builds_nothing=True),
    "precompile": Row("precompile, empty cache", Setup("precompile"), FIRST),
    "threads": Row("16 threads, empty cache", THREADS, FIRST),
}
AHEAD = {
    "not-ahead": beside_not_ahead("after an edit", EDIT),
    "wrong-guesses": beside_not_ahead("every guess wrong", MISGUESSED),
    "two-cores": beside_not_ahead("after an edit, on 2 cores", EDIT._replace(cores=2)),
    "memory": Row("peak memory after an edit", EDIT._replace(memory=True), None, measure="memory"),
}
OTHER = {
    "reference/bundle": Row("from a moved bundle", Setup(bundle=True), SECOND, builds_nothing=True),
    "own_cub/threads": MAIN["threads"],
    "no_link/first": MAIN["first"],
    "no_link/second": Row("second run, cache=True", CACHED, CACHED, builds_nothing=True),
    "trivial/source-edit": Row("edit a CUB source, launch again", Setup("edits"), Setup("edits")),
    "trivial/process": Row("whole process", FIRST, FIRST, measure="process"),
    "trivial/launch": Row("launch of a compiled kernel", Setup("launch"), Setup("launch")),
}
ROWS = {
    f"{host}/{workload}/{name}": row
    for host in ("numba-cuda", "mlir")
    for workload in ("reference", "mixed")
    for name, row in (MAIN | AHEAD).items()
} | {f"numba-cuda/{name}": row for name, row in OTHER.items()}
DEFAULT = [f"*/{workload}/{row}" for workload in ("reference", "mixed") for row in MAIN]
PROFILE = {
    "seconds": "time",
    "building": "in builds",
    "frontend": "front end",
    "nvvm": "NVVM",
    "nvrtc": "NVRTC",
    "link": "link",
    "processor": "CPU, parent",
}


def runs_of(name, has_before):
    host, workload, _ = name.split("/")
    row = ROWS[name]
    runs = {"ours": Run("numba_lto", host, workload, row.ours)}
    if row.baseline and not (has_before and row.baseline_side == "stock"):
        runs["baseline"] = Run(row.baseline_side, host, workload, row.baseline)
    elif has_before:
        runs["before"] = runs["ours"]._replace(side="before")
    return runs


def result_of(name, runs, reports):
    row = ROWS[name]
    result = {"name": name, "title": row.title, "measure": row.measure, "errors": []}
    result["baseline_is"] = "stock" if row.baseline_side == "stock" else "NUMBA_LTO_AHEAD=0"
    for column, run in runs.items():
        result["errors"] += [f"{column}: {r['error']}" for r in reports[run] if "error" in r]
        if good := [report for report in reports[run] if "error" not in report]:
            middle = statistics.median_low(report[row.measure] for report in good)
            whole = statistics.median_low(report["process"] for report in good)
            result[column] = next(r for r in good if r[row.measure] == middle) | {"process": whole}
    if row.builds_nothing and any(any(r.get("stats", {}).values()) for r in reports[runs["ours"]]):
        result["errors"].append("it should have built nothing")
    if "ours" in result and "baseline" in result:
        result["ratio"] = result["baseline"][row.measure] / result["ours"][row.measure]
    return result


def shown(report, measure):
    if report is None:
        return ""
    value = report[measure]
    if measure == "memory":
        return f"{value / 2**30:.2f} GiB"
    return f"{value * 1e6:.1f} µs" if value < 1e-3 else f"{value:.3g} s"


def table(heads, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heads, ["---"] * len(heads), *lines])


def label(result):
    return f"{', '.join(result['name'].split('/')[:2])}: {result['title']}"


def tables(results):
    for baseline in dict.fromkeys(result["baseline_is"] for result in results):
        heads = ["scenario", baseline, "numba_lto", "ratio", "before", "whole process", "stats()"]
        lines = [
            [
                "; FAILED, ".join([label(r), *r["errors"]]),
                *(shown(r.get(column), r["measure"]) for column in ("baseline", "ours")),
                f"{r['ratio']:.3g}" if "ratio" in r else "",
                shown(r.get("before"), r["measure"]),
                ", ".join(shown(r[c], "process") for c in ("baseline", "ours", "before") if c in r),
                " ".join(map(str, r["ours"]["stats"].values())) if "ours" in r else "",
            ]
            for r in results
            if r["baseline_is"] == baseline
        ]
        yield table(heads, lines)
    lines = [
        [label(r), *(f"{r['ours'][field]:.3f}" for field in PROFILE)]
        for r in results
        if "ours" in r and r["name"].split("/")[2] in MAIN
    ]
    yield table(["seconds", *PROFILE.values()], lines)


def measure_stock(runner, runs, side_by_side):
    """Each of these takes one core for about a minute, so they run side by side, once."""
    later = [run for run in runs if run.earlier]
    first = dict.fromkeys(run.earlier or run for run in runs)
    with ThreadPoolExecutor(side_by_side) as threads:
        list(threads.map(runner.measure, first))
        list(threads.map(runner.measure, later))


def fill_caches(runner, runs):
    """Runs that are only there to leave a cache need no quiet machine, so they go side by side."""
    by_folder = {}
    for run in dict.fromkeys(run.earlier for run in runs if run.earlier and not is_slow(run)):
        if run not in runs:
            by_folder.setdefault(run[:3], []).append(run)
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as threads:
        list(threads.map(lambda turns: [*map(runner.measure, turns)], by_folder.values()))


def is_slow(run):
    return run.side == "stock" and (run.workload != "trivial" or run.setup.mode == "edits")


def has_gpu():
    check = "import sys; from numba import cuda; sys.exit(not cuda.is_available())"
    return not subprocess.run([sys.executable, "-c", check]).returncode


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {' '.join(ROWS)}")
    add = parser.add_argument
    add("rows", nargs="*", default=DEFAULT, help="patterns, such as 'mlir/*' or '*/mixed/edit'")
    add("--repeats", type=int, default=1, help="of each run but stock's slow ones")
    add("--quick-repeats", type=int, default=3, help="at least, of runs that build next to nothing")
    add("--side-by-side", type=int, default=max(1, len(os.sched_getaffinity(0)) * 3 // 4))
    add("--kernels", type=int, help="launch only this many")
    add("--before", type=Path, help="a folder with another numba_lto, to run in place of stock")
    add("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row matches {pattern}")
    if arguments.before and not (arguments.before / "numba_lto").is_dir():
        parser.error(f"{arguments.before} has no numba_lto folder")
    return arguments


def main():
    arguments, gpu = parse_arguments(), has_gpu()
    before = arguments.before and arguments.before.resolve()
    names = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in arguments.rows)]
    if not gpu:
        print("There is no GPU, so nothing is launched or checked.", file=sys.stderr)
        names = [name for name in names if ROWS[name].ours.mode not in ("precompile", "launch")]
    plan = {name: runs_of(name, bool(before)) for name in names}
    results = []
    with tempfile.TemporaryDirectory() as root:
        runner = Runner(Path(root), gpu, arguments.kernels, before)
        slow = dict.fromkeys(run for runs in plan.values() for run in runs.values() if is_slow(run))
        measure_stock(runner, slow, arguments.side_by_side)
        fill_caches(runner, [run for runs in plan.values() for run in runs.values()])
        for name, runs in plan.items():
            is_quick = ROWS[name].ours == SECOND or "/trivial/" in name
            for turn in range(max(arguments.repeats, arguments.quick_repeats * is_quick)):
                for run in runs.values():  # in turns, so that drift hits all sides
                    if not is_slow(run) and len(runner.reports.get(run, ())) <= turn:
                        runner.measure(run)
            results.append(result_of(name, runs, runner.reports))
            # Now, so that a run that is cut short still leaves its results.
            if arguments.json:
                arguments.json.write_text(json.dumps({"gpu": gpu, "rows": results}, indent=1))
    print("\n\n".join(tables(results)))
    sys.exit(any(result["errors"] for result in results))


if __name__ == "__main__":
    main()
