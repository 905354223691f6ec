"""One measurement, in a fresh process that starts in a workload's folder. Prints a line of JSON.

Its settings are JSON in the variable SCENARIO, so that every run has the same command line.
"""

import json
import os
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import workloads

settings = json.loads(os.environ["SCENARIO"])
mode, has_gpu, is_stock = settings["mode"], settings["has_gpu"], settings["is_stock"]
report, builds = {}, []
if has_gpu and is_stock:
    if not hasattr(np, "row_stack"):
        np.row_stack = np.vstack
else:
    import numba_lto

    activity = sys.modules[numba_lto.stats.__module__]  # wherever the release under test has it
    activity.listeners.append(builds.append)
    report["package"] = os.path.dirname(numba_lto.__file__)
warnings.filterwarnings("ignore", ".*Grid size")
sys.path.insert(0, os.getcwd())

import app  # noqa: E402


def on_device(argument):
    is_array = isinstance(argument, np.ndarray)
    return app.cuda.to_device(argument) if has_gpu and is_array else argument


def launch_and_check(job):
    kernel, arguments, expected = job
    if not has_gpu:
        numba_lto.build(kernel, arguments, "sm_90")
        return
    kernel[8, 128](*arguments)
    if not np.allclose(arguments[-1].copy_to_host(), expected, rtol=2e-3, atol=1e-3):
        raise SystemExit(f"{kernel} computed a wrong result")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def all_kernels():
    if mode == "precompile":
        numba_lto.precompile([(kernel, arguments) for kernel, arguments, _ in jobs])
    if mode == "threads":
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(launch_and_check, jobs))
    else:
        for job in jobs:
            launch_and_check(job)


def edit_and_run(number):
    # Stock never reads a path twice, so it needs a new name to see the edit at all.
    path = Path(f"edited{number if is_stock else ''}.cu").resolve()
    path.write_text(workloads.source("blocksum", "edited", f"\n  *out += {number}.f;"))
    cuda = app.cuda
    edited = cuda.declare_device("edited", "float32(float32, int32)")

    @cuda.jit(lto=True, link=[str(path)])
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = edited(x[i], np.int32(i))

    _, arguments, expected = jobs[0]
    launch_and_check((kernel, arguments, expected + number))


def launch_time():
    launch_and_check(jobs[0])
    configured, arguments = jobs[0][0][8, 128], jobs[0][1]

    def batch():
        for _ in range(2000):
            configured(*arguments)
        app.cuda.synchronize()

    return min(timed(batch) for _ in range(10)) / 2000


chosen = app.launches()[: settings["kernels"]]
if (half := settings["half"]) is not None:
    chosen = [chosen[: len(chosen) // 2], chosen[len(chosen) // 2 :]][half]
jobs = [(kernel, tuple(map(on_device, given)), expected) for kernel, given, expected in chosen]
processor_before = time.process_time()
if mode == "edits":
    edit_and_run(0)
    edits = [timed(lambda n=number: edit_and_run(n)) for number in range(1, 8)]
    report |= {"seconds": statistics.median(edits), "edits": edits}
else:
    report["seconds"] = launch_time() if mode == "launch" else timed(all_kernels)
report |= {"kernels": len(jobs), "processor": time.process_time() - processor_before}
if not is_stock:
    report["stats"] = numba_lto.stats()
    report["building"] = sum(build.seconds for build in builds)
    report |= {stage: sum(build.seconds_in(stage) for build in builds) for stage in activity.STAGES}
print(json.dumps(report))
