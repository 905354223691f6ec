"""A grid sync in linked code makes the launch cooperative, unless the grid is too large."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda as numba_cuda
from numba.cuda import dispatcher
from support import build, forget, python

import numba_lto
from numba_lto.binaries import grid_sync
from numba_lto.toolkit import libraries
from test_binary_generation import nvcc

PACKAGES = {"numba-cuda": "numba.cuda", "mlir": "numba_cuda_mlir.cuda"}
SIGNATURE = "void(float32[::1], float32[::1], float32[::1], float32)"
GRID = """#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ __noinline__ void wait_for_all() { cg::this_grid().sync(); }
__global__ void unrelated() { wait_for_all(); }
extern "C" __device__ float f(float x) { if (x > 0) wait_for_all(); return 1; }
extern "C" __device__ float rank(float x) {
  __syncthreads();
  if (x < 0) __trap();
  return cg::this_grid().thread_rank();
}
__device__ int launches;
extern "C" __device__ float count(float x) { f(x); return blockIdx.x ? 0 : ++launches; }"""
CHILD = """__global__ void child() {}
extern "C" __device__ float f(float x) { child<<<1, 1>>>(); return x; }"""
# It stands in for libcuda.so.1, prints each launch, and has room for 8 cooperative blocks.
DRIVER = r"""
#include <stdio.h>
#include <string.h>
struct attribute { int id, padding, value; char rest[60]; };
struct config { unsigned grid[3], block[3], shared; void* stream; struct attribute* at; int n; };
static int succeed() { return 0; }
static int load() { puts("load"); return fflush(stdout); }
static int name(int error, const char** text) {
  *text = error == 720 ? "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE" : "other";
  return 0;
}
static int plain(void* f, unsigned x) { printf("plain %u\n", x); return fflush(stdout); }
static int launch(struct config* c) {
  if (!(c->n && c->at->id == 2 && c->at->value)) return plain(0, c->grid[0]);
  if (c->grid[0] > 8) return 720;
  printf("cooperative %u\n", c->grid[0]);
  return fflush(stdout);
}
int cuGetProcAddress_v2(const char* s, void** found) {
  *found = !strcmp(s, "cuLaunchKernel") ? (void*)plain : !strcmp(s, "cuLaunchKernelEx")
    ? (void*)launch : !strcmp(s, "cuLibraryLoadData") ? (void*)load
    : strstr(s, "cuGetError") ? (void*)name : (void*)succeed;
  return 0;
}"""


def reverses(f, cuda=numba_cuda, **options):
    def reverse(x, scratch, out, syncs):
        i = cuda.grid(1)
        scratch[i] = 2 * x[i]
        one = f(syncs)
        out[i] = one * scratch[x.size - 1 - i]

    return cuda.jit(**options)(reverse)


def declared(link, name="f", cuda=numba_cuda, **options):
    return cuda.declare_device(name, "float32(float32)", link=link, abi="c", **options)


def is_cooperative(kernel):
    kernel.compile(SIGNATURE)
    (compiled,) = kernel.overloads.values()
    return compiled.cooperative


@pytest.mark.parametrize(
    "options",
    [{}, {"debug": True, "opt": False}, pytest.param({"lto": False}, marks=pytest.mark.long)],
)
def test_only_a_grid_sync_makes_a_kernel_cooperative(options, device, runs):
    text = numba_cuda.CUSource(GRID)
    assert is_cooperative(reverses(declared(text), **options))
    runs(), forget()
    assert is_cooperative(reverses(declared(text), **options)) and "link" not in runs()
    assert not is_cooperative(reverses(declared(text, "rank"), **options))
    assert not is_cooperative(reverses(declared(numba_cuda.CUSource(CHILD)), **options))


def test_a_grid_sync_through_a_header(device):
    assert is_cooperative(reverses(numba_lto.Header.from_string(GRID).function("f")))


@pytest.mark.nvcc
def test_a_grid_sync_in_machine_code_for_each_generation(tmp_path):
    def syncs(link, arch):
        built = build(reverses(declared(link)), SIGNATURE, arch)
        return grid_sync.syncs_grid(built.cubin, built.entry_name)

    (tmp_path / "f.cu").write_text(GRID)
    nvcc.run("f.cu", "-ptx", "-rdc=true", "-arch=compute_75", "-o", "f.ptx")
    nvcc.run("f.ptx", "-cubin", "-rdc=true", "-arch=sm_90", "-o", "f.cubin")
    assert syncs("f.cubin", "sm_90")
    for number in {n // 10: n for n in libraries.supported_architectures() if n >= 75}.values():
        assert syncs("f.ptx", f"sm_{number}"), number


def test_numba_cuda_launches_a_grid_that_is_too_large_in_the_plain_way(device, monkeypatch):
    launches = []
    device.get_active_blocks_per_multiprocessor = lambda f, threads, shared: 256 // threads
    device.device.MULTIPROCESSOR_COUNT = 4
    monkeypatch.setattr(dispatcher, "get_context", lambda: device)
    monkeypatch.setattr(dispatcher, "LaunchConfig", lambda grid, block, shmem_size, **flag: flag)
    monkeypatch.setattr(dispatcher, "launch", lambda _, flag, *rest: launches.extend(flag.values()))
    for options in {}, {"use_cooperative": True}:
        f = declared(numba_cuda.CUSource(GRID), **options)
        (kernel,) = numba_cuda.jit("void(float32)")(calling(f)).overloads.values()
        kernel._codelibrary._cufunc_cache[0] = SimpleNamespace(kernel=None)
        for grid, block in [
            ((2, 2, 2), (128, 1, 1)),
            ((3, 3, 1), (128, 1, 1)),
            ((5, 1, 1), (16, 16, 1)),
        ]:
            kernel.launch((1.0,), grid, block)
    assert launches == [True, False, False, True, True, True]


def calling(f):
    def kernel(x):
        f(x)

    return kernel


@pytest.mark.slow
@pytest.mark.skipif(numba_cuda.is_available(), reason="the real driver would be found first")
@pytest.mark.skipif(not shutil.which("gcc"), reason="it needs a C compiler")
def test_the_second_host_does_so_too_and_loads_the_kernel_once(tmp_path):
    pytest.importorskip("numba_cuda_mlir")
    (tmp_path / "driver.c").write_text(DRIVER)
    shared = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    subprocess.run(["gcc", "-w", *shared, "driver.c", "-o", "driver.so"], check=True)
    program = """
        import ctypes, sys, types
        ctypes.CDLL("./driver.so")
        import numpy as np, numba_lto
        from numba_cuda_mlir import cuda
        from numba_cuda_mlir.numba_cuda.cudadrv import devices
        numba_lto.enable()
        device = types.SimpleNamespace(id=0, compute_capability=(9, 0))
        devices.get_context = lambda *_: types.SimpleNamespace(device=device)
        for name, is_declared in ("f", False), ("f", True), ("rank", False):
            link = cuda.CUSource(sys.argv[1])
            f = cuda.declare_device(name, "float32(float32)", link, is_declared, "c")
            @cuda.jit
            def kernel(x):
                f(x)
            for blocks in 9, 8, 9:
                try:
                    kernel[blocks, 1](np.float32(1))
                except Exception as error:
                    print("too large" if "TOO_LARGE" in str(error) else error, flush=True)
    """
    assert python(program, GRID).splitlines() == [
        *("load", "plain 9", "cooperative 8", "plain 9"),
        *("load", "too large", "cooperative 8", "too large"),
        *("load", "plain 9", "plain 8", "plain 9"),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("lto", [True, False])
@pytest.mark.parametrize("way", [*PACKAGES, "Header"])
def test_a_grid_sync_gives_the_right_result_with_no_option(way, lto):
    cuda = pytest.importorskip(PACKAGES.get(way, "numba.cuda"))
    if way == "Header":
        f = numba_lto.Header.from_string(GRID).function("f")
    else:
        f = declared(cuda.CUSource(GRID), cuda=cuda)
    kernel = reverses(f, cuda, lto=lto)
    # No GPU holds 32,768 blocks at once, so that grid stays away from the sync.
    for blocks, syncs in (32768, 0), (64, 1), (32768, 0), (64, 1):
        x = np.arange(blocks * 128, dtype=np.float32)
        scratch, out = cuda.to_device(np.zeros_like(x)), cuda.to_device(np.zeros_like(x))
        kernel[blocks, 128](cuda.to_device(x), scratch, out, np.float32(syncs))
        np.testing.assert_array_equal(scratch.copy_to_host(), 2 * x)
        if syncs:
            np.testing.assert_array_equal(out.copy_to_host(), 2 * x[::-1])


@pytest.mark.gpu
@pytest.mark.parametrize("host", PACKAGES)
def test_both_kinds_of_launch_share_the_variables_of_linked_code(host):
    cuda = pytest.importorskip(PACKAGES[host])
    count = declared(cuda.CUSource(GRID), "count", cuda)

    @cuda.jit
    def kernel(out, syncs):
        launches = count(syncs)
        if cuda.blockIdx.x == 0:
            out[0] = launches

    out = cuda.to_device(np.zeros(1, np.float32))
    for blocks, syncs in (64, 1), (32768, 0), (64, 1):
        kernel[blocks, 1](out, np.float32(syncs))
    assert out.copy_to_host()[0] == 3
