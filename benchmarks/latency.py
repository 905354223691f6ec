"""Compile latency beside stock numba-cuda, on a GPU. Every result is checked against NumPy."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import chart
import workloads


class Setup(NamedTuple):
    workload: str
    mode: str = "serial"
    warm: bool = False
    cache: bool = False
    bundle: bool = False


class Row(NamedTuple):
    title: str
    ours: Setup
    stock: Setup
    target: float
    measure: str = "seconds"


_COLD, _WARM = Setup("reference"), Setup("reference", warm=True)
_THREADS = Setup("reference", "threads")


def _same(title, setup, target, measure="seconds"):
    return Row(title, setup, setup, target, measure)


# Stock compiles one kernel at a time whatever the threads, so its one-thread run serves three rows.
ROWS = {
    "cold": _same("reference, cold, one thread", _COLD, 3.5),
    "threads": Row("reference, cold, 16 threads", _THREADS, _COLD, 9),
    "precompile": Row("reference, cold, precompile", Setup("reference", "precompile"), _COLD, 9),
    "warm": _same("second run, default settings", _WARM, 10),
    "cached": Row("second run, cache=True", _WARM._replace(cache=True), _WARM, 200),
    "bundle": Row("first run, from a moved bundle", Setup("reference", bundle=True), _WARM, 200),
    "cub": _same("32 CUB sources, cold, 16 threads", Setup("own_cub", "threads"), 8),
    "edit": _same("edit a CUB source, run again", Setup("trivial", "edit"), 2),
    "no-link": _same("no link=, cold, one thread", Setup("no_link"), 1.2),
    "no-link-cached": _same("no link=, cache=True", Setup("no_link", warm=True, cache=True), 4),
    "trivial": _same("trivial kernel, whole process", Setup("trivial"), 1, "process"),
    "launch": _same("launch of a compiled kernel", Setup("trivial", "launch"), 0.98),
}


class Runner:
    def __init__(self, root):
        self.root = root
        self.used_caches = {}

    def environment(self, setup, is_ours, caches):
        return {
            **{k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")},
            "NUMBA_CUDA_ENABLE_PYNVJITLINK": "1" if is_ours else "",
            "NUMBA_LTO_CACHE_DIR": str(caches / "ours"),
            "NUMBA_CACHE_DIR": str(caches / "numba"),
            "CUDA_CACHE_PATH": str(caches / "driver"),
            "CACHE": str(int(setup.cache)),
        }

    def command(self, setup, is_ours):
        folder = self.root / setup.workload
        if not folder.exists():
            workloads.write(folder, setup.workload)
        key = setup.workload, setup.cache, is_ours
        if setup.warm and key not in self.used_caches:
            self.run(setup._replace(warm=False, mode="threads" if is_ours else "serial"), is_ours)
        if not setup.warm:
            self.used_caches[key] = Path(tempfile.mkdtemp(dir=self.root))
        environment = self.environment(setup, is_ours, self.used_caches[key])
        if setup.bundle:
            folder = self.moved_bundle(folder, environment)
            environment |= {"NUMBA_LTO_BUNDLES": str(folder / "bundle")}
            del self.used_caches[key]
        script = Path(__file__).with_name("scenario.py")
        return [sys.executable, script, folder, setup.mode], environment

    def moved_bundle(self, folder, environment):
        moved = self.root / "moved"
        if not moved.exists():
            from numba import cuda

            arch = "sm_{}{}".format(*cuda.get_current_device().compute_capability)
            original = shutil.copytree(folder, self.root / "original")
            build = ["build", "app", "--signature", "void(f4[::1], f4[::1])", "--arch", arch]
            subprocess.run(
                [sys.executable, "-m", "numba_lto", *build, "-o", "bundle"],
                cwd=original,
                env=environment | {"CUDA_VISIBLE_DEVICES": ""},
                check=True,
                stdout=sys.stderr,
            )
            original.rename(moved)
        return moved

    def run(self, setup, is_ours):
        command, environment = self.command(setup, is_ours)
        start = time.perf_counter()
        done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
        report = json.loads(done.stdout.splitlines()[-1]) | {"process": time.perf_counter() - start}
        print("ours " if is_ours else "stock", *setup, report, file=sys.stderr, flush=True)
        must_hit = is_ours and (setup.bundle or (setup.warm and setup.cache))
        if must_hit and any(report["runs"].values()):
            raise SystemExit(f"{setup} should have built nothing: {report}")
        return report

    def peak_memory(self):
        """Of parent and workers together, counting each shared page once."""
        import psutil

        command, environment = self.command(_THREADS, True)
        process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            try:
                family = [process, *process.children()]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            except psutil.Error:
                continue
        if process.returncode:
            raise SystemExit("the memory run failed")
        return peak


def _shown(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds:.3g} s"


_PROFILE = {
    "seconds": "time",
    "building": "in builds",
    "frontend": "front end",
    "nvvm": "NVVM",
    "nvrtc": "NVRTC",
    "link": "link",
    "parent": "CPU, parent",
    "workers": "CPU, workers",
}


def _profile_line(title, reports):
    middle = sorted(reports, key=lambda report: report["seconds"])[len(reports) // 2]
    return f"| {title} | {' | '.join(f'{middle[field]:.3f}' for field in _PROFILE)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {' '.join(ROWS)} memory")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--slow-repeats", type=int, help="for stock's runs of 20 s or more")
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    arguments = parser.parse_args()
    chosen = arguments.rows or [*ROWS, "memory"]
    if unknown := set(chosen) - {*ROWS, "memory"}:
        parser.error(f"unknown rows: {' '.join(unknown)}")
    stock_reports = {}
    lines = [
        "| scenario | stock | numba_lto | ratio | target | whole process: stock, numba_lto |",
        "|---|---|---|---|---|---|",
    ]
    profile = [
        f"\n| seconds | {' | '.join(_PROFILE.values())} |",
        "|---" * (len(_PROFILE) + 1) + "|",
    ]
    bars = []
    with tempfile.TemporaryDirectory() as root:
        runner = Runner(Path(root))
        for row in (ROWS[name] for name in chosen if name in ROWS):
            is_slow = row.stock.workload in ("reference", "own_cub") or row.stock.mode == "edit"
            repeats = arguments.repeats * (3 if row.target <= 1 else 1)  # a tie needs more runs
            wanted = (is_slow and arguments.slow_repeats) or repeats
            stock, ours = stock_reports.setdefault(row.stock, []), []
            for _ in range(repeats):  # in turns, so that drift hits both
                if len(stock) < wanted:
                    stock.append(runner.run(row.stock, False))
                ours.append(runner.run(row.ours, True))
            (theirs, mine), whole = (
                [statistics.median(report[field] for report in side) for side in (stock, ours)]
                for field in (row.measure, "process")
            )
            ratio = theirs / mine
            target = f"{row.target}" + ("" if ratio >= row.target else " (missed)")
            cells = [row.title, _shown(theirs), _shown(mine), f"{ratio:.3g}", target]
            lines.append(f"| {' | '.join(cells)} | {', '.join(map(_shown, whole))} |")
            print(lines[-1], file=sys.stderr, flush=True)
            if row.ours.mode not in ("edit", "launch"):  # these time only a part of the process
                profile.append(_profile_line(row.title, ours))
            bars.append((row.title, ratio, row.target))
            if arguments.chart:  # now, so that a run that is cut short still leaves one
                arguments.chart.write_text(chart.draw(bars))
        lines += profile
        if "memory" in chosen:
            lines.append(f"\nPeak memory from 16 threads: {runner.peak_memory() / 2**30:.2f} GiB")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
