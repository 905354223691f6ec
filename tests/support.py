import contextlib
import multiprocessing
import os
import signal
import struct
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from numba import cuda

import numba_lto
from numba_lto.cache import layers
from numba_lto.pipeline import compilers

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs fork, signals or file modes")

ROOT = Path(__file__).resolve().parents[1]
SIGNATURE = "void(float32[::1])"
F_SOURCE = 'extern "C" __device__ int f(float* r, float x) { *r = x * 111.f; return 0; }\n'
KERNEL_SOURCE = """extern "C" __device__ int f(float*, float);
extern "C" __global__ void k(float* a) { f(a, a[1]); }"""
# nvcc then reads only the CUDA header that these tests need, and is five times as quick.
QUICK_NVCC = ["-D__CUDA_RUNTIME_H__", "--pre-include=vector_types.h"]
# Unrolled templates that keep NVRTC busy for much longer than any test waits.
ENDLESS_SOURCE = """
template <int N, long long M> struct T { static const int v = T<N - 1, 2 * M>::v ^ T<N - 1, 2 * M + 1>::v; };
template <long long M> struct T<0, M> { static const int v = 1; };
__device__ int endless = T<40, 1>::v;
"""  # noqa: E501
PREAMBLE = f"""
import os, sys
from numba import cuda
import numba_lto
numba_lto.enable()
SIGNATURE = {SIGNATURE!r}
f = cuda.declare_device("f", "float32(float32)")
def calls_f(*link, **options):
    def kernel(a):
        a[0] = f(a[1])
    return cuda.jit(link=list(link), **options)(kernel)
def build(kernel):
    return numba_lto.build(kernel, SIGNATURE, arch="sm_90")
"""


def source(factor=111, name="f", prefix=""):
    return prefix + F_SOURCE.replace("111.f", f"{factor}").replace(" f(", f" {name}(")


def weak_source(factor):
    return source(factor).replace("int f", "__attribute__((used)) inline int f")


def calls_f(*link, name="f", **options):
    f = cuda.declare_device(name, "float32(float32)")

    def kernel(a):
        a[0] = f(a[1])

    return cuda.jit(link=list(link), **options)(kernel)


def build(kernel, signature=SIGNATURE, arch="sm_90"):
    return numba_lto.build(kernel, signature, arch=arch)


def cubin(*link, **options):
    return build(calls_f(*link, **options)).cubin


def multiplies_by(code, factor):
    """The factor is the immediate operand of an FMUL, whose opcode is 0x820."""
    operand = struct.pack("<f", factor)
    at = code.find(operand)
    while at >= 0:
        if code[at - 4] == 0x20 and code[at - 3] & 0xF == 8:
            return True
        at = code.find(operand, at + 1)
    return False


def start_python(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    return output.strip()


def python(code, *arguments, **environment):
    return finish(start_python(code, *arguments, **environment))


def with_preamble(code):
    return PREAMBLE + textwrap.dedent(code)


def command(*arguments, cwd=None, status=0, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "numba_lto", *map(str, arguments)],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def together(*tasks):
    """Start the tasks at the same moment, and return their results or errors."""
    barrier = threading.Barrier(len(tasks))

    def run(task):
        barrier.wait()
        try:
            return task()
        except Exception as error:
            return error

    with ThreadPoolExecutor(len(tasks)) as threads:
        return list(threads.map(run, tasks))


def link(*items, **options):
    """Link a C++ kernel that calls f with `items`, through numba_lto.Linker."""
    linker = numba_lto.Linker(cc=(9, 0, "a"), **options)
    linker.add_cu(KERNEL_SOURCE, "k.cu")
    for item in items:
        linker.add_file_guess_ext(item)
    return linker.complete().code


def workers(process=None):
    children = (process or psutil.Process()).children()
    return [
        child for child in children if "numba_lto.process.workers" in " ".join(_command_line(child))
    ]


def _command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def wait_until(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.01)
    raise AssertionError("it never happened")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def busy_workers(process=None):
    """Those that are deep in ENDLESS_SOURCE."""
    with contextlib.suppress(psutil.Error):
        return [
            worker
            for worker in workers(process)
            if worker.memory_info().rss - worker.memory_info().shared > 150 << 20
        ]
    return []


def forget():
    """Drop what this process remembers of the cache, as a restart would."""
    layers._open.cache_clear()
    layers._connect.cache_clear()
    compilers._Nvcc._surveys.clear()


def fork(check):
    """Returns a function that waits for the child, and asserts that `check` passed there."""

    def run():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        check()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()

    def passed():
        child.join()
        assert child.exitcode == 0

    return passed


def builds():
    assert multiplies_by(cubin(cuda.CUSource(source(7))), 7)
