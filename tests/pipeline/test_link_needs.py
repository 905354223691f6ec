"""What linked code needs from the kernel: the device runtime and registers."""

import re
import warnings

import numpy as np
import pytest
from numba import cuda
from support import build, calls_f, cubin, forget, link, source

import numba_lto
from numba_lto.host.numba_cuda import targets
from test_binary_generation import nvcc

both_ways = pytest.mark.parametrize("lto", [True, False])
CHILD = """
__global__ void child(float* out) { out[threadIdx.x] += 111.f * threadIdx.x; }
extern "C" __device__ int f(float* r, float x) { child<<<1, 1>>>(nullptr); *r = x; return 0; }
extern "C" __device__ int spawn(float* r, unsigned long long out, int count) {
  child<<<1, count>>>((float*)out);
  *r = 1;
  return 0;
}"""
HUNGRY = """extern "C" __device__ int f(float* r, float x) {
  volatile float* p = r;
  float v[64], sum = 0;
  _Pragma("unroll") for (int i = 0; i < 64; i++) v[i] = p[i] * x;
  _Pragma("unroll") for (int i = 63; i >= 0; i--) p[i] = sum = sum * v[i] + 1;
  return 0;
}"""


def spawns(**options):
    spawn = cuda.declare_device("spawn", "float32(uint64, int32)", link=cuda.CUSource(CHILD))

    @cuda.jit(**options)
    def kernel(status, address, count):
        status[0] = spawn(address, count)

    return kernel


@both_ways
def test_a_child_launch_brings_the_device_runtime(lto, runs):
    signature = "void(float32[::1], uint64, int32)"
    first = build(spawns(lto=lto), signature).cubin
    assert b"__cudaCDP2LaunchDeviceV2" in first
    assert runs()["link"] == 2
    forget()
    assert build(spawns(lto=lto), signature).cubin == first
    assert "link" not in runs()


def test_the_device_runtime_for_a_linker_and_when_it_is_missing(monkeypatch):
    assert b"__cudaCDP2LaunchDeviceV2" in link(cuda.CUSource(CHILD))
    monkeypatch.setattr(targets.TOOLKIT, "cudadevrt_path", lambda: "libcudadevrt.a")
    with pytest.raises(numba_lto.ToolchainError, match=r"libcudadevrt\.a.*To install it"):
        link(cuda.CUSource(CHILD))


@pytest.mark.gpu
@both_ways
def test_a_child_launch_gives_the_right_result(lto):
    status, out = cuda.to_device(np.zeros(1, np.float32)), cuda.to_device(np.ones(32, np.float32))
    address = np.uint64(out.__cuda_array_interface__["data"][0])
    spawns(lto=lto)[1, 1](status, address, np.int32(32))
    cuda.synchronize()
    assert status.copy_to_host()[0] == 1
    np.testing.assert_array_equal(out.copy_to_host(), 1 + 111 * np.arange(32))


def registers(artifact):
    return int(re.findall(r"[Uu]sed (\d+) registers", artifact.log)[-1])


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"launch_bounds": (1024, 2), "lto": False}, 32),
        ({"launch_bounds": 1024, "max_registers": 128, "lto": False}, 64),
        ({"launch_bounds": (1024, 2), "debug": True, "opt": False}, 32),
    ],
)
def test_a_source_is_compiled_within_the_kernels_registers(options, limit):
    assert registers(build(calls_f(cuda.CUSource(HUNGRY), **options))) <= limit


@pytest.mark.parametrize("options", [{"launch_bounds": (1024, 2)}, {"max_registers": 32}])
def test_a_prebuilt_file_that_needs_too_many_registers(binaries, tmp_path, options):
    (tmp_path / "f.cu").write_text(HUNGRY)
    nvcc.run("f.cu", "-dc", "-arch=sm_90", "-o", "f.o")
    with pytest.raises(numba_lto.LinkError, match=r"f in \S*f\.o needs \d+ registers") as caught:
        cubin(binaries["g.o"], "f.o", **options)
    flag = re.search(r"`(-maxrregcount=\d+)`", caught.value.message)[1]
    nvcc.run("f.cu", "-dc", "-arch=sm_90", flag, "-o", "f.o")
    assert registers(build(calls_f("f.o", **options))) <= 32


def compiled_twice(output="ltoir", **options):
    def twice(x):
        return x + x

    how = {"abi_info": {"abi_name": "twice"}, "cc": (9, 0), "output": output, **options}
    code = cuda.compile(twice, "float32(float32)", **how)[0]
    return (cuda.LTOIR if output == "ltoir" else cuda.PTXSource)(code, "twice")


CALLS_TWICE = source("twice(x)", prefix='extern "C" __device__ float twice(float);\n')


@pytest.mark.filterwarnings("error:.*without LTO")
def test_ltoir_from_cuda_compile_with_lineinfo():
    twice = cuda.declare_device("twice", "float32(float32)", abi="c")

    @cuda.jit(link=[compiled_twice(lineinfo=True)], lineinfo=True)
    def kernel(a):
        a[0] = twice(a[1])

    code = build(kernel).cubin
    assert b"test_link_needs.py" in code and b".text.twice" not in code


def test_ltoir_from_cuda_compile_with_lineinfo_beside_cxx():
    caller, twice = cuda.CUSource(CALLS_TWICE, "caller.cu"), compiled_twice(lineinfo=True)
    with pytest.warns(UserWarning, match="Drop lineinfo there, or pass lto=False"):
        code = cubin(caller, twice, lineinfo=True)
    assert all(name in code for name in (b"test_link_needs.py", b"support.py", b"caller.cu"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*without LTO")
        assert b".text.twice" in cubin(caller, twice, lineinfo=True, lto=False)
        assert b".text.twice" not in cubin(caller, compiled_twice(), lineinfo=True)


def test_ltoir_whose_debug_information_cannot_be_linked():
    made = cuda.cudadrv.nvrtc.compile(CALLS_TWICE, "f.cu", (9, 0), ltoir=True, lineinfo=True)
    caller = cuda.LTOIR(made[0].code, "caller")
    with pytest.raises(numba_lto.LinkError) as caught:
        cubin(caller, compiled_twice(lineinfo=True))
    assert "twice" in caught.value.message and 'output="ptx"' in caught.value.message
    assert cubin(caller, compiled_twice("ptx", lineinfo=True))
    debug = {"debug": True, "opt": False}
    try:
        cubin(cuda.CUSource(CALLS_TWICE), compiled_twice(**debug), **debug)
    except numba_lto.LinkError as error:  # only some releases of nvJitLink
        assert "twice" in error.message and 'output="ptx"' in error.message
    assert cubin(cuda.CUSource(CALLS_TWICE), compiled_twice("ptx", **debug), **debug)
