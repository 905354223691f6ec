"""One measurement, in a fresh process: scenario.py FOLDER MODE. Prints a line of JSON."""

import atexit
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

report = {}


@atexit.register  # first, so that it runs last: a worker's time is known once it has been stopped
def print_report():
    used = os.times()
    print(json.dumps(report | {"workers": used.children_user + used.children_system}))


IS_STOCK = not os.environ.get("NUMBA_CUDA_ENABLE_PYNVJITLINK")
if IS_STOCK and not hasattr(np, "row_stack"):
    np.row_stack = np.vstack
warnings.filterwarnings("ignore", ".*Grid size")
folder, mode = Path(sys.argv[1]), sys.argv[2]
sys.path.insert(0, str(folder))

import app  # noqa: E402
from numba import cuda  # noqa: E402

host_x = np.random.default_rng(0).random(1024, dtype=np.float32)
x = cuda.to_device(host_x)
jobs = [(k, cuda.device_array_like(x), app.expected(host_x, *rest)) for k, *rest in app.KERNELS]


def launch_and_check(job):
    kernel, out, expected = job
    kernel[8, 128](x, out)
    if not np.allclose(out.copy_to_host(), expected, rtol=2e-3, atol=1e-3):
        raise SystemExit(f"{kernel} computed a wrong result")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def all_kernels():
    if mode == "precompile":
        import numba_lto

        numba_lto.precompile([(kernel, (x, out)) for kernel, out, _ in jobs])
    if mode == "threads":
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(launch_and_check, jobs))
    else:
        for job in jobs:
            launch_and_check(job)


def edit_and_run(number):
    # Stock never reads a path twice, so it needs a new name to see the edit at all.
    path = folder / f"edited{number if IS_STOCK else ''}.cu"
    path.write_text(workloads.source("blocksum", "edited", f"\n  *out += {number}.f;"))
    edited = cuda.declare_device("edited", "float32(float32, int32)")

    @cuda.jit(lto=True, link=[str(path)])
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = edited(x[i], np.int32(i))

    launch_and_check((kernel, jobs[0][1], host_x + 1 + number))


def launch_time():
    launch_and_check(jobs[0])
    configured, out = jobs[0][0][8, 128], jobs[0][1]

    def batch():
        for _ in range(2000):
            configured(x, out)
        cuda.synchronize()

    return min(timed(batch) for _ in range(10)) / 2000


builds = []
if not IS_STOCK:
    from numba_lto import activity

    activity.listeners.append(builds.append)
processor_before = time.process_time()
if mode == "edit":
    edit_and_run(0)
    edits = [timed(lambda n=number: edit_and_run(n)) for number in range(1, 8)]
    report |= {"seconds": statistics.median(edits), "edits": edits}
else:
    report |= {"seconds": launch_time() if mode == "launch" else timed(all_kernels)}
if not IS_STOCK:
    report["parent"] = time.process_time() - processor_before
    report["runs"] = activity.stats()
    report["building"] = sum(build.seconds for build in builds)
    report |= {stage: sum(build.seconds_in(stage) for build in builds) for stage in activity.STAGES}
