"""Launch kernels, and compare with NumPy."""

import gc
import io
import runpy

import numpy as np
import pytest
from numba import cuda, types
from support import (
    ROOT,
    SIGNATURE,
    calls_f,
    python,
    source,
    together,
    weak_source,
    with_preamble,
    workers,
)

import numba_lto
from test_binary_generation.generate import KINDS

pytestmark = pytest.mark.gpu
both_ways = pytest.mark.parametrize("lto", [True, False])


def run(kernel, *values, dtype=np.float32):
    array = cuda.to_device(np.array([0, *values], dtype))
    kernel[1, 1](array)
    return array.copy_to_host()[0]


@both_ways
@pytest.mark.parametrize("name", [*KINDS, "dlto.o", "older.ltoir"])
def test_each_kind(binaries, name, lto):
    assert run(calls_f(binaries[name], lto=lto), 2) == 222


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_with_debug(binaries, name):
    assert run(calls_f(binaries[name], debug=True, opt=False), 2) == 222


@pytest.mark.filterwarnings("ignore:.*linked without LTO")
def test_debug_with_lto(f_cu):
    assert run(calls_f(f_cu, debug=True, opt=False, lto=True), 2) == 222


@both_ways
def test_grid_sync(f_cu, lto):
    f = cuda.declare_device("f", "float32(float32)")

    @cuda.jit(link=[f_cu], lto=lto, cache=True)
    def reverse(x, scratch, out):
        i = cuda.grid(1)
        scratch[i] = f(x[i])
        cuda.cg.this_grid().sync()
        out[i] = scratch[x.size - 1 - i]

    x = np.arange(64 * 128, dtype=np.float32)
    out = np.zeros_like(x)
    reverse[64, 128](x, np.zeros_like(x), out)
    np.testing.assert_array_equal(out, x[::-1] * 111)


def test_16_threads_launch_one_lazy_kernel(f_cu, runs):
    kernel = calls_f(f_cu)
    assert together(*[lambda n=n: run(kernel, n) for n in range(16)]) == [
        111 * n for n in range(16)
    ]
    assert runs() == {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}


def test_forall_from_many_threads_compiles_once(f_cu, runs):
    kernel = calls_f(f_cu)
    arrays = [cuda.to_device(np.float32([0, n])) for n in range(8)]
    assert together(*[lambda a=a: kernel.forall(1)(a) for a in arrays]) == [None] * 8
    assert [a[0] for a in arrays] == [111 * n for n in range(8)]
    assert runs()["frontend"] == 1


def test_edits_reach_the_result(f_cu):
    header = f_cu.with_name("k.cuh")
    f_cu.write_text(source("K", prefix='#include "k.cuh"\n'))
    (f_cu.parent.parent / "k.cuh").write_text("#define K 5")  # in the current directory
    for factor in 111, 222:
        header.write_text(f"#define K {factor}")
        assert run(calls_f(f_cu, cache=True), 1) == factor
    f_cu.write_text("oops")
    with pytest.raises(numba_lto.CompileError):
        run(calls_f(f_cu, cache=True), 1)
    f_cu.write_text(source(333))
    assert run(calls_f(f_cu, cache=True), 1) == 333


@both_ways
@pytest.mark.parametrize("order", [(111, 222), (222, 111)])
def test_the_first_weak_definition_wins(order, lto):
    weak = [cuda.CUSource(weak_source(factor)) for factor in order]
    assert run(calls_f(*weak, lto=lto), 1) == order[0]


@pytest.mark.parametrize("options", [{"lto": True}, {"lto": False}, {"debug": True, "opt": False}])
def test_void_function_with_the_c_abi(options):
    g = cuda.declare_device("g", "void(float32)", abi="c")
    text = '__device__ float z; extern "C" __device__ void g(float x) { z = x; }\n'
    f = cuda.declare_device("f", "float32(float32)")

    @cuda.jit(link=[cuda.CUSource(text + source("z"))], **options)
    def kernel(a):
        g(a[1])
        a[0] = f(a[1])

    assert run(kernel, 3) == 9


@both_ways
def test_half_by_value(lto):
    text = """#include <cuda_fp16.h>
    extern "C" __device__ int h(__half* r, __half x) { *r = __hadd(x, x); return 0; }"""
    h = cuda.declare_device("h", types.float16(types.float16), link=cuda.CUSource(text))

    @cuda.jit(lto=lto)
    def kernel(a):
        a[0] = h(a[1]) / a[2]

    assert run(kernel, 3, 4, dtype=np.float16) == 1.5


@both_ways
def test_nrt_reshape_and_float16_from_the_cache(lto):
    """It has processes of its own, since a kernel falls back if NRT came after others."""
    code = f"""
        import numpy as np, numba_lto
        numba_lto.enable()
        from numba import cuda, types
        @cuda.jit(lto={lto})
        def kernel(a):
            rows = a[1:].reshape((2, 2))
            scratch = np.ones(int(rows[0, 0]), np.float32)
            a[0] = scratch.sum() + types.float16(rows[1, 0]) / types.float16(rows[1, 1])
        values = cuda.to_device(np.array([0, 3, 0, 1, 4], np.float32))
        kernel[1, 1](values)
        print(values.copy_to_host()[0], any(numba_lto.stats().values()))
    """
    for compiles in True, False:
        assert python(code, NUMBA_CUDA_ENABLE_NRT="1") == f"3.25 {compiles}"


@both_ways
@pytest.mark.filterwarnings("ignore:.*linked without LTO")
def test_a_cached_debug_kernel_still_raises(runs, lto):
    def kernel(a):
        if a[1] > 0:
            raise ValueError("too large")

    for _ in range(2):
        runs()
        with pytest.raises(ValueError, match="too large"):
            run(cuda.jit(debug=True, opt=False, cache=True, lto=lto)(kernel), 1)
    assert runs() == {}


def test_a_device_array_is_never_stored(runs):
    for value in 1, 2:
        table = cuda.to_device(np.float32([value]))

        def kernel(a):
            a[0] = table[0]  # noqa: B023

        assert run(cuda.jit(cache=True)(kernel)) == value
    assert runs()["frontend"] == 2


def test_callbacks_can_set_a_global_and_launch_a_kernel(f_cu):
    from cuda.bindings import driver

    events = []

    def setup(code):
        address = driver.cuLibraryGetGlobal(code.handle, b"z")[1]
        driver.cuMemcpyHtoD(address, np.float32([run(calls_f(f_cu), 2)]), 4)

    text = source("z", prefix="__device__ float z;\n")
    linked = cuda.CUSource(text, setup_callback=setup, teardown_callback=events.append)
    kernel = calls_f(linked)
    assert run(kernel, 1) == 222
    kernel.overloads[kernel.signatures[0]].library.get_cufunc().module.unload()
    gc.collect()
    assert len(events) == 1


def test_limits_and_inspection(f_cu):
    for _ in "built", "from the cache":
        kernel = calls_f(f_cu, max_registers=24, launch_bounds=64, cache=True, lineinfo=True)
        assert run(kernel, 1) == 111
        signature = kernel.signatures[0]
        assert kernel.overloads[signature].regs_per_thread <= 24
        assert kernel.overloads[signature].max_threads_per_block == 64
        sass = kernel.inspect_sass(signature)
        assert "f.cu" in sass and "support.py" in sass and "CALL." not in sass
        assert "digraph" in kernel.inspect_sass_cfg(signature)
        kernel.inspect_types(annotated := io.StringIO())
        assert "float32" in annotated.getvalue()


@pytest.mark.parametrize("name", ["f.cu", "f.ptx", "f.cubin", "f.fatbin", "f.o", "f.a"])
def test_the_driver_back_end(binaries, monkeypatch, runs, name):
    assert run(calls_f(binaries[name], lto=False), 2) == 222
    runs()
    monkeypatch.setenv("NUMBA_LTO_BACKEND", "driver")
    assert run(calls_f(binaries[name]), 2) == 222
    assert runs() == {"link": 1}


def test_the_driver_back_end_explains_failures(binaries, f_cu, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_BACKEND", "driver")
    with pytest.raises(numba_lto.LinkError, match="without -rdc"):
        run(calls_f(binaries["no_rdc.o"]), 2)
    with pytest.raises(numba_lto.LinkError, match="cannot take the option -split-compile=2"):
        run(calls_f(f_cu, link_options=["-split-compile=2"]), 2)
    with pytest.raises(numba_lto.ToolchainError, match=r"f\.ltoir needs nvJitLink"):
        run(calls_f(binaries["f.ltoir"]), 2)
    assert run(calls_f(f_cu, max_registers=32), 2) == 222


def test_a_build_without_the_gpu_serves_the_launch(f_cu, runs):
    kernel = calls_f(f_cu)
    numba_lto.build(
        kernel, SIGNATURE, "sm_{}{}".format(*cuda.get_current_device().compute_capability)
    )
    runs()
    assert run(kernel, 2) == 222
    assert runs() == {}


def test_a_launch_joins_precompile(runs):
    kernels = [calls_f(cuda.CUSource(source(n))) for n in range(2, 8)]
    handle = numba_lto.precompile([(k, (np.float32([0]),)) for k in kernels], wait=False)
    assert [run(kernel, 1) for kernel in kernels] == list(range(2, 8))
    handle.wait()
    assert runs()["link"] == 6


def test_workers_never_open_the_gpu(f_cu):
    assert run(calls_f(f_cu), 2) == 222
    mapped = [region.path for worker in workers() for region in worker.memory_maps()]
    assert mapped
    assert not [path for path in mapped if path.startswith("/dev/nvidia")]


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").iterdir()))
def test_examples(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example / "main.py"), run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("library", "first", "array"),
    [
        (
            "cupy",
            "cupy.RawKernel('extern \"C\" __global__ void k(){}', 'k').compile()",
            "cupy.array",
        ),
        ("torch", "torch.ones(4).cuda().erfinv()", "(lambda a: torch.tensor(a).cuda())"),
    ],
)
def test_after_another_library_has_loaded_the_toolkit(f_cu, library, first, array):
    from importlib.util import find_spec

    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    code = with_preamble(f"""
        import numpy as np
        a = {array}(np.float32([0, 2]))
        calls_f(sys.argv[1])[1, 1](a)
        print(float(a[0]), numba_lto.stats()["link"])
    """)
    output = python(f"import {library}; {first}\n{code}", f_cu, NUMBA_CUDA_ENABLE_PYNVJITLINK="1")
    assert output == "222.0 1"


def test_vectorize_and_guvectorize(f_cu, runs):
    from numba import guvectorize, vectorize

    f = cuda.declare_device("f", "float32(float32)", link=f_cu)

    @vectorize(["float32(float32)"], target="cuda")
    def scaled(x):
        return f(x)

    @guvectorize(["void(float32[:], float32[:])"], "(n)->()", target="cuda")
    def total(row, out):
        out[0] = f(row[0] + row[1])

    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(scaled(x), x * 111)
    np.testing.assert_array_equal(total(x.reshape(4, 2)), x.reshape(4, 2).sum(axis=1) * 111)
    assert runs()["nvrtc"] == 1


def test_tensor_cores():
    text = """#include <mma.h>
    using namespace nvcuda::wmma;
    extern "C" __device__ float squared_row(float x) {
      fragment<matrix_a, 16, 16, 16, half, row_major> a;
      fragment<matrix_b, 16, 16, 16, half, col_major> b;
      fragment<accumulator, 16, 16, 16, float> c;
      fill_fragment(a, x), fill_fragment(b, x), fill_fragment(c, 0);
      mma_sync(c, a, b, c);
      return c.x[0];
    }"""
    f = cuda.declare_device("squared_row", "float32(float32)", link=cuda.CUSource(text), abi="c")

    @cuda.jit
    def kernel(a):
        a[cuda.grid(1)] = f(a[cuda.grid(1)])

    x = np.full(32, 3, np.float32)
    kernel[1, 32](x)
    np.testing.assert_array_equal(x, 16 * 9)


def test_as_cudf_does(binaries):
    """It links a fatbin, and sizes the launch from the function before the first call."""
    kernel = cuda.jit(SIGNATURE, link=[str(binaries["f.fatbin"])])(calls_f().py_func)
    function = kernel.overloads[kernel.signatures[0]]._codelibrary.get_cufunc()
    _, threads = cuda.current_context().get_max_potential_block_size(function, 0, 0, 1024)
    assert threads > 0 and run(kernel, 2) == 222
