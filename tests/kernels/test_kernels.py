"""numba_lto.build, and the features of numba-cuda that must keep working."""

import enum
import gc
import io
import pickle
import re
import sys

import numpy as np
import pytest
from numba import cuda, float32, njit, types
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.extending import intrinsic
from support import (
    F_SOURCE,
    SIGNATURE,
    build,
    calls_f,
    cubin,
    multiplies_by,
    python,
    source,
    wait_until,
    weak_source,
)

import numba_lto
from numba_lto.binaries import reader
from test_binary_generation.generate import KINDS

both_ways = pytest.mark.parametrize("lto", [True, False])
ARGUMENTS = (float32[::1],)


def symbols(code):
    return [symbol.name for symbol in reader.defined_symbols(reader.read(code).codes[0])]


@both_ways
@pytest.mark.parametrize("name", [*KINDS, "dlto.o", "older.ltoir"])
def test_each_kind_links(binaries, name, lto):
    assert multiplies_by(cubin(binaries[name], lto=lto), 111)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_links_with_debug(binaries, name):
    assert b".debug_info" in cubin(binaries[name], debug=True, opt=False)


def test_the_result_and_the_counts(f_cu, runs):
    built = build(calls_f(f_cu))
    assert built.entry_name in symbols(built.cubin)
    assert "registers" in built.log
    assert runs() == {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}


@pytest.mark.parametrize("is_on", [True, False])
@both_ways
def test_lto_is_honoured_without_a_signature(f_cu, lto, is_on):
    if not is_on:
        numba_lto.disable()
    is_inlined = "f" not in symbols(cubin(f_cu, lto=lto))
    assert is_inlined == lto


@pytest.mark.filterwarnings("ignore:.*linked without LTO")
def test_lto_is_honoured_with_debug(f_cu):
    kernel = calls_f(f_cu, lto=True, debug=True, opt=False)
    assert kernel.targetoptions["lto"] is True
    assert b".debug_info" in build(kernel).cubin
    assert b".debug_info" in build(kernel, arch="sm_100").cubin


@both_ways
def test_lto_is_honoured_with_a_signature(device, f_cu, lto):
    cuda.jit(SIGNATURE, link=[f_cu], lto=lto)(calls_f().py_func)
    assert ("f" not in symbols(device.modules[0].object_code.code)) == lto


@pytest.mark.parametrize(
    "options", [{"lineinfo": True}, {"lineinfo": True, "lto": False}, {"debug": True, "opt": False}]
)
def test_line_tables_name_python_and_cxx(f_cu, options):
    code = cubin(f_cu, **options)
    assert b"support.py\0" in code and b"f.cu\0" in code and bytes(f_cu.parent) in code


def test_lineinfo_with_ltoir_and_float16(binaries):
    f = cuda.declare_device("f", "float32(float32)", link=binaries["f.ltoir"])

    @cuda.jit(lineinfo=True)
    def kernel(a):
        a[0] = f(float32(a[1] / a[2]))

    assert b".debug_line" in build(kernel, (types.float16[::1],)).cubin


def test_what_link_takes(f_cu, binaries):
    body = calls_f().py_func
    ptx = binaries["f.ptx"].read_text()
    for link in (
        str(f_cu),
        f_cu,
        {f_cu},
        iter([f_cu]),
        cuda.CUSource(bytearray(F_SOURCE.encode())),
        [cuda.CUSource(io.StringIO(F_SOURCE))],
        [cuda.PTXSource(ptx)],
        [cuda.PTXSource(str(binaries["f.ptx"]))],
        [cuda.Cubin(bytearray(binaries["f.cubin"].read_bytes()))],
    ):
        assert multiplies_by(build(cuda.jit(link=link)(body)).cubin, 111), link


@both_ways
def test_equal_inputs_link_once(f_cu, lto):
    (f_cu.parent / "sub").mkdir()
    spellings = [f_cu, str(f_cu), "project/f.cu", f_cu.parent / "sub" / ".." / "f.cu"]
    copies = [cuda.CUSource(F_SOURCE, name) for name in ("a.cu", "b.cu")]
    assert multiplies_by(cubin(*spellings, *copies, lto=lto), 111)


def test_equal_text_with_different_headers_links_twice(tmp_path):
    for name in "f", "g":
        (tmp_path / name).mkdir()
        (tmp_path / name / "name.h").write_text(f"#define NAME {name}")
        (tmp_path / name / "a.cu").write_text(source(name="NAME", prefix='#include "name.h"\n'))
    assert multiplies_by(cubin("f/a.cu", "g/a.cu", name="g"), 111)


@both_ways
@pytest.mark.parametrize("order", [(111, 222), (222, 111)])
def test_link_order_decides_between_weak_definitions(order, lto):
    weak = [cuda.CUSource(weak_source(factor)) for factor in order]
    code = cubin(*weak, lto=lto)
    assert multiplies_by(code, order[0]) and not multiplies_by(code, order[1])


def test_an_edited_file_is_seen_and_a_typo_is_forgotten(f_cu):
    assert multiplies_by(cubin(f_cu), 111)
    f_cu.write_text("typo")
    with pytest.raises(numba_lto.CompileError):
        cubin(f_cu)
    f_cu.write_text(source(222))
    assert multiplies_by(cubin(f_cu), 222)


def test_the_users_list_is_left_alone(f_cu):
    link = [f_cu]

    @cuda.jit(link=link)
    def kernel(a):
        a.reshape((1, 2))[0, 1] = 1

    build(kernel)
    assert link == [f_cu]


def test_a_link_list_that_lowering_extends(f_cu):
    link = []

    @intrinsic
    def needs_f(typing_context):
        def lower(context, builder, signature, arguments):
            link.append(f_cu)
            return context.get_constant(types.float32, 0)

        return types.float32(), lower

    f = cuda.declare_device("f", "float32(float32)")

    @cuda.jit(link=link, cache=True)
    def kernel(a):
        a[0] = f(a[1]) + needs_f()

    assert b"\x00\x00\xde\x42" in build(kernel).cubin


@pytest.mark.filterwarnings("ignore:.*linked without LTO")
def test_lto_keeps_the_variables_that_say_where_a_kernel_raised():
    @cuda.jit(debug=True, opt=False, lto=True)
    def kernel(a):
        if a[0]:
            raise ValueError

    built = build(kernel)
    wanted = {f"{built.entry_name}__{name}__" for name in ("errcode", "tidx", "ctaidz")}
    assert wanted <= set(symbols(built.cubin))


def test_nrt_is_linked_only_where_it_is_called(nrt):
    def allocates(a):
        a[0] = np.ones(int(a[1]), np.float32).sum()

    def does_not(a):
        a[0] = a[1]

    assert b"malloc" in build(cuda.jit(allocates)).cubin
    assert b"NRT_" not in build(cuda.jit(lto=False)(does_not)).cubin


def test_register_limit_and_launch_bounds():
    def hungry(a):
        a[0] = hold(a)

    text = """extern "C" __device__ float
    hold(void*, void*, long, long, volatile float* a, long, long) {
      float v[64], sum = 0;
      #pragma unroll
      for (int i = 0; i < 64; ++i) v[i] = a[i];
      #pragma unroll
      for (int i = 0; i < 64; ++i) a[i] = sum += v[63 - i];
      return sum;
    }"""
    hold = cuda.declare_device("hold", float32(float32[::1]), link=cuda.CUSource(text), abi="c")

    def registers(**options):
        return int(re.search(r"Used (\d+) registers", build(cuda.jit(**options)(hungry)).log)[1])

    assert registers() > 64
    assert registers(max_registers=40) <= 40
    assert registers(launch_bounds=(1024, 2)) <= 32


def test_link_options_reach_the_linker_and_the_key(f_cu):
    assert cubin(f_cu, link_options=["-O0"]) != cubin(f_cu)
    with pytest.raises(numba_lto.LinkError, match="does not accept the option -bogus"):
        cubin(f_cu, link_options=["-O0", "-bogus"])


@intrinsic
def compiled_for(typing_context):
    def lower(context, builder, signature, arguments):
        major, minor = ConfigStack().top().compute_capability
        return context.get_constant(types.float32, major * 1000 + minor + 0.5)

    return types.float32(), lower


@pytest.mark.parametrize("signature", [None, "float32(float32)"])
def test_architectures_do_not_leak_through_device_functions(signature):
    offset = float32(0)

    @cuda.jit(signature, device=True)
    def scale(x):
        return x * (compiled_for() + offset)

    @cuda.jit
    def kernel(a):
        a[0] = scale(a[1])

    if signature:
        offset = float32(1)  # too late: it was compiled as it was decorated
    for arch in 8, 9, 8:
        assert multiplies_by(build(kernel, arch=f"sm_{arch}0").cubin, arch * 1000 + 0.5)


def test_bad_arguments_are_named(f_cu):
    kernel = calls_f(f_cu)
    for arguments, text in [
        ((kernel, SIGNATURE, "sm_9000"), "sm_9000"),
        ((kernel, "void(flat32)", "sm_90"), "flat32"),
        ((kernel, "int32(float32[::1])", "sm_90"), "must return void"),
        ((kernel.py_func, SIGNATURE, "sm_90"), "not a kernel"),
        ((cuda.jit(device=True)(kernel.py_func), SIGNATURE, "sm_90"), "device function"),
    ]:
        with pytest.raises(numba_lto.SettingError, match=text):
            numba_lto.build(*arguments)


def test_ptx_is_made_ahead_for_a_program_that_asks_for_it(device):
    def compiled(factor):
        kernel = cuda.jit(lambda a: a.fill(factor))
        kernel.compile(ARGUMENTS)
        return kernel

    compiled(111).inspect_asm(ARGUMENTS)
    before = numba_lto.stats()["nvvm"]
    second = compiled(222)
    wait_until(lambda: numba_lto.stats()["nvvm"] == before + 2)
    assert "1130233856" in second.inspect_asm(ARGUMENTS)  # These are the bits of 222.0.
    assert numba_lto.stats()["nvvm"] == before + 2


def test_inspection_before_and_after_a_hit(device, f_cu, runs):
    for expected_hits in 0, 1:
        runs()
        kernel = calls_f(f_cu, cache=True)
        entry = kernel.compile(ARGUMENTS).entry_name
        assert kernel.stats.cache_hits[ARGUMENTS] == expected_hits == (runs() == {})
        assert f".entry {entry}" in kernel.inspect_asm(ARGUMENTS)
        assert '@"f"' in kernel.inspect_llvm(ARGUMENTS)
        assert f'@"{entry}"' in kernel.inspect_llvm(ARGUMENTS)
        assert "\nentry:" in kernel.inspect_llvm(ARGUMENTS)
        assert "0f42DE0000" in kernel.inspect_lto_ptx(ARGUMENTS)
        kernel.inspect_types(annotated := io.StringIO())
        assert "a[0] = f(a[1])" in annotated.getvalue()


@pytest.mark.parametrize(
    ("kind", "name"),
    [(cuda.Object, "lto.o"), (cuda.Fatbin, "multi.fatbin"), (cuda.Archive, "mixed.a")],
)
def test_lto_ptx_includes_ltoir_inside_containers(device, binaries, kind, name):
    kernel = calls_f(kind(binaries[name].read_bytes()))
    kernel.compile(ARGUMENTS)
    assert "0f42DE0000" in kernel.inspect_lto_ptx(ARGUMENTS)


def test_lto_ptx_leaves_out_the_rest_with_a_warning(device, binaries):
    kernel = calls_f(binaries["f.cubin"])
    kernel.compile(ARGUMENTS)
    with pytest.warns(UserWarning, match="f.cubin as it is not optimizable"):
        assert ".extern .func" in kernel.inspect_lto_ptx(ARGUMENTS)


def test_a_pickled_kernel_keeps_its_declarations(f_cu):
    f = cuda.declare_device("f", "float32(float32)", link=numba_lto.Source(f_cu))

    @cuda.jit(lto=False)
    def kernel(a):
        a[0] = f(a[1])

    assert build(pickle.loads(pickle.dumps(kernel))).cubin == build(kernel).cubin


class Colour(enum.IntEnum):
    RED = 111


def test_beside_numbas_cpu_target():
    @njit
    def scale(x):
        return x * float32(Colour.RED.value)

    @cuda.jit
    def kernel(a):
        a[0] = scale(a[1])

    assert scale(1.0) == 111
    assert multiplies_by(build(kernel).cubin, 111)
    assert scale(2) == 222


def test_the_interpreters_settings_are_restored_after_a_failure():
    before = gc.get_threshold(), sys.getswitchinterval()
    with pytest.raises(Exception, match="no_such_attribute"):
        build(cuda.jit(lambda a: a.no_such_attribute))
    assert (gc.get_threshold(), sys.getswitchinterval()) == before


@pytest.mark.parametrize("freezes", [False, True])
def test_loading_numba_freezes_and_thaws_nothing(freezes):
    code = f"""
        import gc, weakref
        class Cycle: pass
        cycle = Cycle()
        cycle.itself, seen = cycle, weakref.ref(cycle)
        if {freezes}:
            gc.freeze()
        from numba import cuda
        import numba_lto
        numba_lto.build(cuda.jit(lambda a: None), "void(f4[::1])", "sm_90")
        del cycle
        gc.collect()
        print(seen() is not None)
    """
    assert python(code, NUMBA_CUDA_ENABLE_PYNVJITLINK="1") == str(freezes)
