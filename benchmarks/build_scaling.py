"""How `numba-lto build` scales with cores and with kernels. It needs no GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import workloads


def measure(kernels, jobs):
    with tempfile.TemporaryDirectory() as root:
        folder = workloads.write(Path(root), "reference", kernels)
        command = ["build", "app", "--signature", "void(f4[::1], f4[::1])", "--arch", "sm_90"]
        start = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, "-m", "numba_lto", *command, "-j", str(jobs), "-o", "bundle"],
            cwd=folder,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.DEVNULL,
        )
        peak = 0
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in process.children(recursive=True)))
                process.wait(0.25)
            except psutil.Error:
                continue
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit("the build failed")
    print(f"| {kernels} | {jobs} | {seconds:.1f} s | {peak / 2**30:.1f} GiB |", flush=True)
    return seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, default=16)
parser.add_argument("--kernels", type=int, default=320)
arguments = parser.parse_args()
print("| kernels | -j | time | peak resident memory, summed |\n|---|---|---|---|")
measure(arguments.kernels // 10, arguments.jobs)
parallel = measure(arguments.kernels, arguments.jobs)
serial = measure(arguments.kernels, 1)
print(f"\n-j {arguments.jobs} is {serial / parallel:.1f} times as fast as -j 1.")
