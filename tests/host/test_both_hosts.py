"""Behaviour that does not depend on the host, on each of them."""

import importlib
import logging
import re
import sys
import types as python_types
from threading import Barrier

import numpy as np
import pytest
from support import (
    F_SOURCE,
    SIGNATURE,
    build,
    command,
    multiplies_by,
    python,
    source,
    start_python,
    together,
    wait_until,
)

import numba_lto
from numba_lto.binaries.model import Arch
from numba_lto.cache.keys import Key
from numba_lto.host import hosts
from numba_lto.kernels import source_tier
from numba_lto.pipeline.link import runner

pytest.importorskip("numba_cuda_mlir")
PACKAGES = {"numba-cuda": "numba.cuda", "mlir": "numba_cuda_mlir.cuda"}
FACTOR = 111


@pytest.fixture(params=PACKAGES)
def cuda(request):
    return importlib.import_module(PACKAGES[request.param])


@pytest.fixture
def gpu(cuda, device, monkeypatch):
    """Lets `kernel.compile` run."""
    if "mlir" in cuda.__name__:
        devices = importlib.import_module("numba_cuda_mlir.numba_cuda.cudadrv.devices")
        monkeypatch.setattr(devices, "get_context", lambda devnum=None: device)


def calling(cuda, link, signature="float32(float32)", abi="numba", **options):
    f = cuda.declare_device("f", signature, abi=abi)

    def kernel(a):
        a[0] = f(a[1])

    return cuda.jit(link=[link], **options)(kernel)


@pytest.mark.parametrize("name", ["f.ptx", "f.cubin", "f.ltoir", "f.fatbin", "f.o", "f.a"])
def test_each_kind_of_input(cuda, binaries, name):
    assert multiplies_by(build(calling(cuda, binaries[name])).cubin, 111)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_edits_are_seen_and_the_second_build_compiles_nothing(cuda, f_cu, runs, arch):
    f_cu.write_text('#include "k.cuh"\n' + source("K"))
    for factor, is_hit in (111, False), (222, False), (111, True):
        f_cu.with_name("k.cuh").write_text(f"#define K {factor}")
        runs()
        assert multiplies_by(build(calling(cuda, f_cu, cache=True), arch=arch).cubin, factor)
        assert (runs() == {}) == is_hit


def test_a_function_with_a_signature_that_calls_itself(cuda, runs):
    def program(factor):
        @cuda.jit("int64(int64)", device=True)
        def shrink(x):
            return x if x < 1 else shrink(x - 1) * factor

        def kernel(a):
            a[0] = shrink(len(a))

        return build(cuda.jit(kernel)).cubin

    compiled = program(111)
    runs()
    assert program(111) == compiled and runs() == {}
    assert program(222) != compiled


def test_the_statistics_name_the_cache_folder(cuda, f_cu, tmp_path):
    assert calling(cuda, f_cu, cache=True).stats.cache_path.startswith(str(tmp_path / "cache"))
    assert calling(cuda, f_cu).stats.cache_path is None


def test_an_mlir_dispatcher_that_was_made_with_no_options():
    from numba_cuda_mlir.descriptor import MLIRDispatcher

    def kernel(a):
        a[0] = a[1] * 111

    assert multiplies_by(build(MLIRDispatcher(kernel, targetoptions={})).cubin, 111)


def test_a_source_with_options(cuda, f_cu):
    f_cu.write_text(source("K"))
    kernel = calling(cuda, numba_lto.Source(f_cu, defines={"K": 7}))
    assert multiplies_by(build(kernel).cubin, 7)


def test_a_changed_global_and_a_link_in_a_device_function(cuda, monkeypatch, runs):
    def kernel_for(factor):
        f = cuda.declare_device("f", "float32(float32)", link=cuda.CUSource(source(factor)))
        inner = cuda.jit(device=True)(lambda x: x * np.float32(FACTOR))
        outer = cuda.jit(device=True)(lambda x: f(x))

        def kernel(a):
            a[0], a[1] = outer(a[2]), inner(a[3])

        return cuda.jit(kernel)

    for linked, own, front_ends in (5, 111, 1), (5, 222, 1), (7, 222, 0):
        monkeypatch.setitem(globals(), "FACTOR", own)
        runs()
        cubin = build(kernel_for(linked)).cubin
        assert multiplies_by(cubin, linked) and multiplies_by(cubin, own)
        assert runs().get("frontend", 0) == front_ends


def test_a_hit_freezes_a_device_function(cuda, monkeypatch, runs):
    def kernels():
        scale = cuda.jit(device=True, inline="never")(lambda x: x * np.float32(FACTOR))

        def first(a):
            a[0] = scale(a[1])

        def second(a):
            a[1] = scale(a[2])

        return cuda.jit(first), cuda.jit(second)

    for _ in "compiled", "hit":
        monkeypatch.setitem(globals(), "FACTOR", 111)
        first, second = kernels()
        build(first)
        monkeypatch.setitem(globals(), "FACTOR", 222)
        assert multiplies_by(build(second).cubin, 111)
    assert multiplies_by(build(kernels()[1]).cubin, 222)


@pytest.mark.parametrize(
    "text",
    [
        F_SOURCE.replace("float x", "int x"),
        F_SOURCE.replace("float x", "double x"),
        F_SOURCE.replace("float* r", "double* r"),
        'extern "C" __device__ float f(float x) { return x; }',
    ],
)
def test_a_wrong_prototype(cuda, text):
    with pytest.raises(numba_lto.PrototypeError, match=r"f\.cu"):
        build(calling(cuda, cuda.CUSource(text, "f.cu")))


def test_a_failed_link_is_explained_and_is_the_hosts_error(cuda, f_cu):
    f_cu.write_text(F_SOURCE.replace('extern "C" ', ""))
    home = cuda.__name__.replace("mlir.cuda", "mlir.numba_cuda")
    with pytest.raises(importlib.import_module(f"{home}.cudadrv.driver").LinkerError) as caught:
        build(calling(cuda, f_cu))
    assert 'extern "C"' in caught.value.message and str(f_cu) in caught.value.message


def test_line_information_names_both_files(cuda, f_cu):
    cubin = build(calling(cuda, f_cu, lineinfo=True)).cubin
    assert b"test_both_hosts.py" in cubin and b"f.cu" in cubin


def with_shared_memory(cuda, f_cu):
    f = cuda.declare_device("f", "float32(float32)", link=f_cu)

    def kernel(a):
        shared = cuda.shared.array(8, np.float32)
        shared[cuda.threadIdx.x] = a[1]
        cuda.syncthreads()
        a[0] = f(shared[1])

    return cuda.jit(lineinfo=True)(kernel)


def test_line_information_with_shared_memory_and_a_barrier(cuda, f_cu):
    assert b"test_both_hosts.py" in build(with_shared_memory(cuda, f_cu)).cubin


@pytest.mark.parametrize("refuser", ["MLIR", "NVVM"])
def test_mlir_links_without_lines_that_cannot_be_made(f_cu, monkeypatch, refuser):
    cuda = pytest.importorskip("numba_cuda_mlir.cuda")
    from numba_cuda_mlir import mlir_optimization
    from numba_cuda_mlir._mlir import ir

    def spoiled(result):
        return ir.Module.parse("?", ir.Context()) if refuser == "MLIR" else "not LLVM IR"

    monkeypatch.setattr(mlir_optimization, "get_llvmir", spoiled)
    with pytest.warns(UserWarning, match="without line information"):
        assert multiplies_by(build(with_shared_memory(cuda, f_cu)).cubin, 111)


def test_callbacks_and_the_cooperative_flag_survive_a_hit(cuda, gpu, runs):
    def setup(module):
        pass

    def kernel(a):
        a[0] = f(a[1])

    code = cuda.CUSource(F_SOURCE, setup_callback=setup)
    f = cuda.declare_device("f", "float32(float32)", link=code, use_cooperative=True)
    for _ in range(2):
        runs()
        dispatcher = cuda.jit(SIGNATURE)(kernel)
    (compiled,) = dispatcher.overloads.values()
    callbacks = getattr(dispatcher, "_module_setup_callbacks", None)
    assert runs() == {} and compiled.cooperative and sum(dispatcher.stats.cache_hits.values()) == 1
    assert (callbacks or compiled._codelibrary._setup_functions) == [setup]
    assert "0f42DE0000" in "".join(dispatcher.inspect_lto_ptx().values())
    assert ".entry" in "".join(dispatcher.inspect_asm().values())
    assert "float32" in str(compiled._type_annotation)


def test_threads_overlap_while_the_tools_run(cuda, gpu, monkeypatch):
    both, stock = Barrier(2, timeout=60), runner.run
    monkeypatch.setattr(runner, "run", lambda *a, **k: (both.wait(), stock(*a, **k))[1])

    def launch(factor):
        kernel = calling(cuda, cuda.CUSource(source(factor)))
        if "mlir" in cuda.__name__:  # which is what its launcher calls
            return kernel._compile([np.zeros(2, "f4")])[0]
        return kernel.compile(SIGNATURE)._codelibrary.get_cubin().code

    first, second = together(lambda: launch(111), lambda: launch(222))
    assert multiplies_by(first, 111) and multiplies_by(second, 222)


@pytest.mark.parametrize("signature", [None, "float32(float32)"])
def test_a_proof_is_the_same_while_another_thread_compiles_its_callee(cuda, signature):
    helper = cuda.jit(signature, device=True, inline="never")(lambda x: x + 1)

    @cuda.jit
    def kernel(a):
        a[0] = helper(a[1])

    host, argtypes = hosts.of(kernel), (helper.typeof_pyval(np.zeros(2, "f4")),)
    spec = host.describe(kernel, argtypes, Arch(90))
    expected, seen = host.prove(spec).key_parts, []

    def prove_meanwhile(frame, event, _):
        steps = "compile_cuda", "compile_mlir", "insert_user_function", "note_compiled"
        if event == "call" and frame.f_code.co_name in steps:
            seen.extend(together(lambda: host.prove(spec).key_parts))

    sys.setprofile(prove_meanwhile)  # a patched compiler could not be proven
    try:
        for arch in "sm_80", "sm_86":
            build(kernel, SIGNATURE, arch)
    finally:
        sys.setprofile(None)
    assert len(seen) >= 2 and all(parts == expected for parts in seen)


def test_precompile(cuda, gpu, runs):
    def kernel_for(factor):
        def kernel(a):
            a[0] = factor

        return cuda.jit(kernel)

    kernels = [kernel_for(factor) for factor in range(3)]
    numba_lto.precompile([(kernel, SIGNATURE) for kernel in kernels])
    assert [len(kernel.overloads) for kernel in kernels] == [1, 1, 1]
    assert runs() == {"nvvm": 3, "link": 3}  # the front ends ran in builders


@pytest.mark.parametrize("cuda", ["mlir"], indirect=True)
@pytest.mark.parametrize(
    ("chip", "linked_for"),
    [(None, "sm_90a"), ("sm_80", "sm_90a"), ("sm_90", "sm_90"), ("sm_90a", "sm_90a")],
)
def test_what_was_built_ahead_serves_with_any_chip(cuda, gpu, f_cu, runs, caplog, chip, linked_for):
    options = {"chip": chip} if chip else {}
    build(calling(cuda, f_cu, **options), arch="sm_90")
    runs()
    with caplog.at_level(logging.INFO, "numba_lto"):
        calling(cuda, f_cu, **options).compile(SIGNATURE)
    assert runs() == {}
    assert f"for {linked_for}: hit" in caplog.text


@pytest.mark.parametrize("cuda", ["mlir"], indirect=True)
def test_a_library_of_mlir_concerns_only_the_kernels_that_call_it(cuda, runs):
    def multiplier(factor):
        return (
            importlib.import_module("numba_cuda_mlir.compiler")
            .declare_mlir_library(f"""
            func.func private @scale(%x: f32) -> f32 attributes {{always_inline}} {{
                %factor = arith.constant {factor}.0 : f32
                %product = arith.mulf %x, %factor : f32
                return %product : f32
            }}""")
            .scale
        )

    def unrelated(a):
        a[0] = a[1] + 1

    def calls(a):
        a[0] = scale(a[1])

    build(cuda.jit(unrelated))
    for factor in 111, 222:
        scale = multiplier(factor)
        assert multiplies_by(build(cuda.jit(calls)).cubin, factor)
    runs()
    build(cuda.jit(unrelated))
    assert runs() == {}


@pytest.mark.parametrize("cuda", ["mlir"], indirect=True)
def test_header_is_refused_on_a_release_that_cannot_compile_it(cuda):
    code = """
        import numba_lto, numba_cuda_mlir
        from numba_cuda_mlir import cuda
        numba_cuda_mlir.__version__ = "0.5.2"
        twice = numba_lto.Header.from_string("#define twice(x) x + x").function("twice($0)")
        def kernel(a):
            a[0] = twice(a[1])
        try:
            numba_lto.build(cuda.jit(kernel), "void(float32[::1])", "sm_90")
        except Exception as error:
            print(error)
    """
    assert 'pip install "numba-cuda-mlir>=0.5.4,' in python(code)


@pytest.mark.parametrize("cuda", ["mlir"], indirect=True)
def test_verify_agrees_whatever_strings_and_callbacks_came_before(cuda, monkeypatch):
    def kernel(a):
        a[0] = "one".upper() == "ONE"

    first = build(cuda.jit(link=[cuda.CUSource("", setup_callback=id)])(kernel)).cubin
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    assert build(cuda.jit(link=[cuda.CUSource("")])(kernel)).cubin == first


def test_verify_agrees_on_inlined_variables_and_on_a_set_of_links(cuda, monkeypatch):
    def built():
        sources = {cuda.CUSource(source(111, name)) for name in "fghij"}
        f = cuda.declare_device("f", "float32(float32)", link=sources)
        twice = cuda.jit(device=True, inline="always")(lambda x: f(x) + x)

        def kernel(a):
            a[0] = twice(a[1])

        return build(cuda.jit(debug=True, opt=False)(kernel)).cubin

    first = built()
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    assert built() == first


@pytest.mark.parametrize("options", [{}, {"lineinfo": True}])
def test_no_symbol_has_the_number_that_this_process_gave_to_a_record(cuda, options):
    read = cuda.jit(device=True, inline="never")(lambda pairs: pairs[0].x)

    def kernel(pairs, a):
        cuda.syncthreads()
        a[0] = read(pairs) * np.float32(111)

    pairs = np.zeros(2, [("x", "f4"), ("y", "f4")])
    built = build(cuda.jit(**options)(kernel), (pairs, np.zeros(2, np.float32)))
    assert multiplies_by(built.cubin, 111) and built.entry_name.encode() in built.cubin
    assert set(re.findall(rb"6RecordILi(\d+)E", built.cubin)) <= {b"0", b"1"}


@pytest.mark.parametrize("cuda", ["mlir"], indirect=True)
def test_verify_passes_over_the_whims_of_nvvm_and_sees_another_value(cuda, monkeypatch):
    def kernel(a, b):
        copy = cuda.local.array(1000, np.float64)
        for i in range(1000):
            copy[i] = a[i]
        for i in range(1000):
            b[i] = copy[i]
        a[0] = FACTOR

    def built():
        numba_lto.build(cuda.jit(kernel), "void(int32[::1], int32[::1])", "sm_90")

    key = Key("frontend", "a key that leaves everything out", {})
    monkeypatch.setattr(source_tier, "_key_for", lambda *_, **__: key)
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    for _ in range(10):
        built()
    monkeypatch.setitem(globals(), "FACTOR", 222)
    with pytest.raises(numba_lto.CacheError, match="differs from a fresh build"):
        built()


def test_the_hosts_share_no_entry(runs):
    for package in PACKAGES.values():
        build(importlib.import_module(package).jit(lambda a: None))
        assert runs()["frontend"] == 1


def test_python_that_runs_during_the_compile_falls_back(caplog, runs):
    cuda = importlib.import_module(PACKAGES["mlir"])
    consteval = importlib.import_module("numba_cuda_mlir.cuda.experimental").consteval
    caplog.set_level(logging.INFO, "numba_lto")
    state = python_types.SimpleNamespace(factor=0)

    def kernel(a):
        a[0] = a[1] + consteval(state.factor)

    cubins = set()
    for state.factor in 1.0, 2.0:
        cubins.add(build(cuda.jit(kernel)).cubin)
    assert len(cubins) == 2 and "consteval" in caplog.messages[-1]


@pytest.mark.slow
def test_mlir_says_nothing_of_a_type_that_outlives_its_modules():
    code = f"""
import numba_lto
from numba_cuda_mlir import cuda, types
numba_lto.build(cuda.jit(lambda a: None), {SIGNATURE!r}, "sm_90")
numba_lto.kept = types.Array(types.int8, 7, "F")
"""
    assert start_python(code, NUMBA_CUDA_ENABLE_PYNVJITLINK="1").communicate() == ("", "")


@pytest.mark.slow
def test_a_program_for_mlir_alone_never_imports_numba(f_cu):
    f_cu.with_name("app.py").write_text(f"""
import sys, numba_lto
from numba_cuda_mlir import cuda
f = cuda.declare_device("f", "float32(float32)", link=numba_lto.Source("f.cu"))
@cuda.jit
def lazy(a):
    a[0] = f(a[1])
if __name__ == "__main__":
    numba_lto.build(lazy, {SIGNATURE!r}, "sm_90")
    print(*numba_lto.stats().values(), "numba" in sys.modules, numba_lto.LinkError.__name__)
else:
    eager = cuda.jit({SIGNATURE!r})(lambda a: None)
""")
    here = {"cwd": f_cu.parent}
    done = command("run", "--record", "kernels.json", "--profile", "app.py", **here)
    assert done.stdout == "1 1 1 1 False LinkError\n" and "app.lazy" in done.stderr
    assert (
        "Built 2 "
        in command("build", "app", "kernels.json", "-o", "b", "--portable", **here).stdout
    )
    strict = {"NUMBA_LTO_CACHE": "off", "NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    assert command("run", "app.py", **here, **strict).stdout.startswith("0 0 0 0 False")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "numba_cuda_mlir.__version__ = '0.9.0'",
        "numba_cuda_mlir.tools.resolve_gpu_target = lambda: 0",
    ],
)
def test_an_untested_mlir_gets_one_warning_and_leaves_the_other_host_alone(change):
    code = f"""
        import warnings, numba_cuda_mlir.tools, numba_lto
        {change}
        with warnings.catch_warnings(record=True, action="always") as caught:
            from numba_cuda_mlir import cuda as other
            other.jit(lambda a: None), other.jit(lambda a: None)
            from numba import cuda
            numba_lto.build(cuda.jit(lambda a: None), {SIGNATURE!r}, "sm_90")
        said = ["numba_lto stays off" in str(warning.message) for warning in caught]
        print(sum(said), numba_lto.stats()["link"])
    """
    assert python(code, NUMBA_CUDA_ENABLE_PYNVJITLINK="1") == "1 1"


@pytest.mark.gpu
def test_a_launch_after_a_hit(cuda, f_cu, runs):
    for _ in range(2):
        runs()
        values = cuda.to_device(np.array([0, 2], np.float32))
        calling(cuda, f_cu)[1, 1](values)
        assert values.copy_to_host()[0] == 222
    assert runs() == {}


def test_a_declared_source_starts_before_the_front_end(cuda, runs, monkeypatch):
    # A macro hides the name, so only the declaration says which prototype to ask for.
    name = f"early_{cuda.__name__.partition('.')[0]}"
    text = source(name="NAME", prefix=f"#define NAME {name}\n")
    f = cuda.declare_device(name, "float32(float32)", link=cuda.CUSource(text))

    def kernel(a):
        a[0] = f(a[1])

    kernel = cuda.jit(kernel)
    host = hosts.of(kernel)
    stock, before = host.lower, numba_lto.stats()["nvrtc"]

    def lower_after_nvrtc_has_started(*arguments):
        wait_until(lambda: numba_lto.stats()["nvrtc"] > before)
        return stock(*arguments)

    monkeypatch.setattr(host, "lower", lower_after_nvrtc_has_started)
    build(kernel)
    assert runs()["nvrtc"] == 1
