"""Run a threaded program that also uses CuPy many times, with an edit before each. Needs a GPU.

It fails if a run hangs, computes a wrong result or leaves a process, or if no builder was of use.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

PROGRAM = """
import threading, warnings
from concurrent.futures import ThreadPoolExecutor
import cupy, numpy as np
from numba import cuda
import numba_lto
warnings.filterwarnings("ignore", ".*Grid size")

@cuda.jit(device=True)
def shared(x):
    return x + {step}

def make(factor):
    @cuda.jit
    def kernel(values):
        values[cuda.grid(1)] = shared(cuda.grid(1)) * factor
    return kernel

def keep_busy():
    on_gpu, on_cpu = cupy.ones((256, 256)), np.ones((128, 128))
    while not done.is_set():
        assert float((on_gpu @ on_gpu).get()[0, 0]) == 256 and (on_cpu @ on_cpu)[0, 0] == 128
        done.wait(0.005)

def check(factor):
    values = cupy.empty(64)
    kernels[factor][1, 64](values)
    cuda.synchronize()
    assert (values.get() == (np.arange(64) + {step}) * factor).all()

kernels, done = [make(factor) for factor in range(8)], threading.Event()
with ThreadPoolExecutor(3) as threads:
    busy = threads.submit(keep_busy)
    try:
        list(threads.map(check, range(8)))
    finally:
        done.set()
    busy.result()
print(8 - numba_lto.stats()["frontend"])
"""


def series(folder, runs):
    """Return how many kernels were built ahead."""
    folder.mkdir()
    environment = os.environ | {
        "NUMBA_CUDA_ENABLE_PYNVJITLINK": "1",
        "NUMBA_LTO_CACHE_DIR": str(folder / "cache"),
        "NUMBA_LTO_WORKERS": "4",
    }
    ahead = 0
    for step in range(runs + 1):
        (folder / "app.py").write_text(PROGRAM.format(step=step))
        command = [sys.executable, folder / "app.py"]
        ahead += int(subprocess.check_output(command, env=environment, timeout=120))
    return ahead


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10, help="how many run side by side")
    parser.add_argument("--runs", type=int, default=10, help="in each, after the first")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(arguments.series) as threads:
        folders = [Path(root, str(number)) for number in range(arguments.series)]
        ahead = sum(threads.map(series, folders, [arguments.runs] * arguments.series))
        time.sleep(1)
        everyone = psutil.process_iter(["environ"])
        left = [
            p for p in everyone if root in (p.info["environ"] or {}).get("NUMBA_LTO_CACHE_DIR", "")
        ]
    runs = arguments.series * arguments.runs
    print(f"{runs} runs were right. {ahead} kernels were built ahead. {len(left)} processes left.")
    return bool(left) or not ahead


if __name__ == "__main__":
    sys.exit(main())
