"""Time programs that use other people's libraries, as whole processes, on a GPU.

The programs are in real/. Each saves its result, which is compared with stock's, and has a comment
with the line that its edit adds. The libraries are installed from PyPI into build/real-programs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {path.stem: path for path in sorted((ROOT / "benchmarks" / "real").glob("*.py"))}
REQUIREMENTS = [
    "fbpic==0.27.1",
    "pyfftw",  # FBPIC needs this or MKL
    "gamdpy==0.8.3",
    "stumpy==1.14.1",
    "nvmath-python==1.1.0",
    "nvidia-libmathdx-cu13==0.5.0.7",
    "cupy-cuda13x",
    "cuda-toolkit[cublas,cufft,curand]==13.*",
]
EDIT = "# The edit adds: "
TOLERANCE = 1e-3  # FBPIC and gamdpy add atomically, in an order that varies.

# These run as sitecustomize. gamdpy switches numba_lto on, so stock's runs remove its watcher.
STOCK = """
import sys, numpy
sys.meta_path[:] = [f for f in sys.meta_path if type(f).__module__ != "numba_lto._startup"]
numpy.row_stack = numpy.vstack  # numba-cuda needs it, and NumPy 2.5 has dropped it
"""
OURS = """
import atexit, json, os, pathlib, numba_lto
if path := os.environ.pop("STATS", None):
    atexit.register(lambda: pathlib.Path(path).write_text(json.dumps(numba_lto.stats())))
"""


class Run(NamedTuple):
    is_stock: bool
    empties: str | None = None
    """The folder that it starts without. "caches" has ours, the driver's and CuPy's."""
    is_edited: bool = False
    like: str | None = None
    """The run of stock that must have given the same result."""


RUNS = {
    "stock first": Run(is_stock=True, empties="caches"),
    "stock second": Run(is_stock=True),
    "stock edit": Run(is_stock=True, empties="caches", is_edited=True),
    "first": Run(is_stock=False, empties="caches", like="stock first"),
    "second": Run(is_stock=False, like="stock first"),
    "edit": Run(is_stock=False, is_edited=True, like="stock edit"),
    "saving a bundle": Run(is_stock=False, like="stock first"),
    "bundle": Run(is_stock=False, empties="caches/ours", like="stock first"),
    "new machine": Run(is_stock=False, empties="caches", like="stock first"),
}
FROM_BUNDLE = {"bundle", "new machine"}


def install():
    """Return the interpreter of an environment that has the libraries and this numba_lto."""
    python = ROOT / "build" / "real-programs" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    command = [python, "-m", "pip", "install", "-q", f"{ROOT}[cu13]", *REQUIREMENTS]
    subprocess.run(command, check=True)
    return python


def measure(python, program, name, folder):
    """Take one run in `folder`, where the runs before it have left their caches."""
    run, caches, bundle = RUNS[name], folder / "caches", folder / "bundle"
    if run.empties:
        shutil.rmtree(folder / run.empties, ignore_errors=True)
    (folder / "site").mkdir(parents=True, exist_ok=True)
    (folder / "site" / "sitecustomize.py").write_text(STOCK if run.is_stock else OURS)
    text = program.read_text()
    (folder / "app.py").write_text(text.replace(EDIT, "") if run.is_edited else text)
    for output in "result.npy", "stats.json":
        (folder / output).unlink(missing_ok=True)
    paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | {
        "PYTHONPATH": os.pathsep.join(paths),
        "STATS": str(folder / "stats.json"),
        "NUMBA_CUDA_ENABLE_PYNVJITLINK": "" if run.is_stock else "1",
        "NUMBA_LTO_BUNDLES": str(bundle) if name in FROM_BUNDLE else "",
        "NUMBA_LTO_CACHE_DIR": str(caches / "ours"),
        "CUDA_CACHE_PATH": str(caches / "driver"),
        "CUPY_CACHE_DIR": str(caches / "cupy"),
    }
    runner = ["-m", "numba_lto", "run", "--bundle", bundle] if name == "saving a bundle" else []
    start = time.perf_counter()
    done = subprocess.run(
        [python, *runner, "app.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    report = {"seconds": round(time.perf_counter() - start, 2)}
    if done.returncode:
        return report | {"error": done.stderr[-700:]}
    if not run.is_stock:
        report["stats"] = json.loads((folder / "stats.json").read_text())
    if (folder / "result.npy").exists():
        report["result"] = np.load(folder / "result.npy")
        report["norm"] = float(np.linalg.norm(report["result"]))
    return report


def series(python, program, names):
    """Take these runs in turn until one fails, and return each one's name with its report."""
    reports = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            reports.append((name, report := measure(python, program, name, Path(folder))))
            shown = {key: value for key, value in report.items() if key != "result"}
            print(f"{program.stem}, {name}: {shown}", file=sys.stderr, flush=True)
            if "error" in report:
                break
    return reports


def plan(chosen, repeats):
    """List the series for one program. Stock's and ours take turns, so both meet the same load."""
    wanted = {*chosen, *(["saving a bundle"] if FROM_BUNDLE & {*chosen} else [])}
    ours = [name for name in RUNS if name in wanted and not RUNS[name].is_stock]
    stock = [name for name in ("stock first", "stock second") if name in wanted]
    # This run only gives the result that an edit must have, so it need not wait for the others.
    oracle = ["stock edit"] if "stock edit" in wanted else []
    return [*filter(None, [stock, ours, *[stock[:1], ours] * (repeats - 1), oracle])]


def faults(reports):
    """Yield each run that has failed, has compiled in vain, or whose result is not stock's."""
    results = {name: report["result"] for name, report in reports if "result" in report}
    for name, report in reports:
        if "error" in report:
            yield f"{name} failed: {report['error']}"
        elif name in {"second", *FROM_BUNDLE} and any(report["stats"].values()):
            yield f"{name} has compiled: {report['stats']}"
        elif "result" in report and (expected := results.get(RUNS[name].like)) is not None:
            error = np.linalg.norm(report["result"] - expected) / np.linalg.norm(expected)
            if not error < TOLERANCE:
                yield f"{name} differs from stock's result by {error:.1e}"


def medians(reports):
    passed = [(name, report["seconds"]) for name, report in reports if "error" not in report]
    return {name: statistics.median(s for n, s in passed if n == name) for name, _ in passed}


def table(seconds, columns):
    rows = [["program", *columns], ["---"] * (len(columns) + 1)]
    for program, row in seconds.items():
        rows.append([program, *(f"{row[name]:.2f} s" if name in row else "" for name in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def add_options(parser, runs, repeats):
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=runs, help="the runs to take")
    parser.add_argument(
        "--repeats", type=int, default=repeats, help="of our runs and stock's first"
    )
    parser.add_argument("--jobs", type=int, default=1, help="programs that run side by side")


def compare(python, programs, options):
    """Print the table and the faults, and return whether there were any."""
    steps = plan(options.runs, options.repeats)
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {p.stem: [pool.submit(series, python, p, s) for s in steps] for p in programs}
    reports = {p: [pair for job in jobs for pair in job.result()] for p, jobs in started.items()}
    print(table({program: medians(found) for program, found in reports.items()}, options.runs))
    problems = [f"{p}: {fault}" for p, found in reports.items() for fault in faults(found)]
    print(*problems or ["There were no faults."], sep="\n")
    return bool(problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"some of {', '.join(PROGRAMS)}")
    parser.add_argument("--python", help="use this interpreter as it is, and install nothing")
    add_options(parser, [name for name in RUNS if name != "saving a bundle"], repeats=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.programs) - PROGRAMS.keys():
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    programs = [PROGRAMS[name] for name in arguments.programs or PROGRAMS]
    return compare(arguments.python or install(), programs, arguments)


if __name__ == "__main__":
    sys.exit(main())
