"""Structs, references, mangled names, and what becomes of the linker's own reports."""

import json
import re
import struct
import subprocess
import sys

import pytest
from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic
from prototype_pairs import SIGNATURE, Pair, prebuilt
from support import ROOT, build

import numba_lto
from numba_lto.binaries.model import Arch
from numba_lto.cache import layers
from numba_lto.cxx import probe
from numba_lto.host.numba_cuda.adapter import HOST, link_kernel
from numba_lto.kernels import routes
from numba_lto.pipeline.nvvm_stage import compile_kernel

POINTER = types.CPointer(types.int32)
HALF = "struct __half { unsigned short bits; };"
STRUCTS = f"""{HALF}
struct Mixed {{ float a; int b; }};
struct Wide {{ double a; }};
struct Base {{ float a; }};
struct Derived : Base {{ float b[2]; static const int c = 1; }};
class Hidden {{ float re, im; public: Hidden() = default; __device__ Hidden(int) {{}} }};
struct Aliased {{ union {{ float x, r; }}; union {{ float y, g; }}; }};
struct Gap {{ float a; alignas(8) float b; }};
struct Copied {{ long a; Copied() = default; __device__ Copied(const Copied& o) : a(o.a) {{}} }};
struct Array {{ void *meminfo, *parent; long size, itemsize; float* data; long shape, stride; }};
"""


def definition(prototype):
    body = "" if prototype.startswith("void ") else "return {};"
    return f'{STRUCTS}\nextern "C" __device__ {prototype} {{ {body} }}'


def call(signature, link, abi="c", name="g", arch="sm_90", **options):
    g = cuda.declare_device(name, signature, link=link, abi=abi)
    names = ", ".join(f"a{index}" for index in range(len(g.sig.args)))
    scope = {"g": g}
    exec(f"def kernel({names}): g({names})", scope)
    return build(cuda.jit(**options)(scope["kernel"]), g.sig.args, arch)


def call_source(signature, prototype, abi="c", **options):
    return call(signature, cuda.CUSource(definition(prototype)), abi, **options)


@pytest.mark.parametrize(
    ("signature", "prototype", "abi", "problem"),
    [
        ("void(UniTuple(uint8, 4))", "void g(uchar4)", "c", "registers"),
        ("void(UniTuple(int16, 2))", "void g(short2)", "c", "registers"),
        ("void(int32, complex64)", "void g(int, float2)", "c", "registers"),
        ("void(complex128)", "int g(void*, double2)", "numba", "registers"),
        ("void(float32[::1])", "void g(Array)", "c", "registers"),
        ("void(complex64)", "void g(Gap)", "c", "registers"),
        ("void(Tuple((int32, float32)))", "void g(Mixed)", "c", "fields"),
        ("void(complex64)", "void g(Wide)", "c", "fields"),
        ("void(int64)", "void g(float2)", "c", "fields"),
        ("void(UniTuple(int32, 2))", "void g(Hidden)", "c", "fields"),
        ("void(int64)", "void g(Copied)", "c", "by address"),
        ("void(int64)", "void g(const long&)", "c", "by address"),
        ("void(int64, CPointer(int8))", "void g(char*, long)", "c", "changed places"),
        ("Tuple((int32, float32))()", "Mixed g()", "c", "return types"),
        ("int64()", "Copied g()", "c", "parameters"),
        ("Tuple((int32, float32))()", "int g(Mixed*)", "numba", "receives the result"),
        ("UniTuple(float32, 2)()", "int g(double*)", "numba", "receives the result"),
        ("complex128()", "int g(float (&)[4])", "numba", "receives the result"),
        ("Tuple((float32, int32))()", "int g(float*)", "numba", "receives the result"),
        ("Tuple((int32, int64))()", "int g(int&)", "numba", "receives the result"),
        ("Tuple((float32, float32, int32))()", "int g(float2*)", "numba", "receives the result"),
    ],
)
def test_a_wrong_call_is_refused_with_a_prototype_that_links(signature, prototype, abi, problem):
    with pytest.raises(numba_lto.PrototypeError, match=problem) as caught:
        call_source(signature, prototype, abi)
    advised = re.search(r"expected: (.*)", str(caught.value))[1]
    body = "{}" if "__device__ void " in advised else "{ return {}; }"
    assert call(signature, cuda.CUSource(advised + body), abi).cubin


@pytest.mark.filterwarnings("error:The definition of")
@pytest.mark.parametrize(
    ("signature", "prototype", "options"),
    [
        ("float32(float32, float32, float32)", "float g(float3)", {"lto": False}),
        ("complex64(complex64)", "float2 g(float2)", {"lto": False}),
        ("complex64(complex64)", "Hidden g(Hidden)", {}),
        ("complex64(complex64)", "Aliased g(Aliased)", {"arch": "sm_100"}),
        ("void(int32, UniTuple(float32, 3))", "void g(int, Derived)", {}),
        ("UniTuple(uint8, 4)()", "uchar4 g()", {"lto": False}),
        ("void(CPointer(int64))", "void g(Copied)", {}),
    ],
)
def test_a_struct_that_lies_where_its_fields_do(signature, prototype, options):
    assert "Prototype" not in call_source(signature, prototype, **options).log


def test_the_commonest_structs_need_no_second_compile(runs):
    call_source(
        "complex128(float16, UniTuple(float32, 3))", "int g(double2*, __half, float3)", "numba"
    )
    assert runs()["nvrtc"] == 1


@pytest.mark.parametrize(
    ("signature", "prototype", "abi"),
    [
        ("void(uint32)", "void g(uchar4)", "c"),
        ("void(CPointer(int8))", "void g(size_t)", "c"),
        ("void(CPointer(int64))", "void g(long1)", "c"),
        ("void(uint64)", "void g(float&)", "c"),
        ("int32()", "int g(char*)", "numba"),
    ],
)
def test_a_call_that_is_right_only_if_meant_warns(signature, prototype, abi):
    with pytest.warns(UserWarning, match="may not match"):
        call_source(signature, prototype, abi)


def test_the_place_for_a_tuple_is_aligned_for_a_vector_type():
    link = cuda.CUSource(definition("int g(float4*)"))
    g = cuda.declare_device("g", "UniTuple(float32, 4)()", link=link)

    def kernel(out):
        out[0] = g()[3]

    code = ptx_of(cuda.jit(lto=False)(kernel))
    assert re.search(r"\.local \.align 16 ", code)


@pytest.mark.parametrize(
    ("name", "around"),
    [
        ("_Z1gi", "__device__ void g(int) {}"),
        ("_ZN1n1gEi", "namespace n { __device__ void g(int) {} }"),
        ("g", 'namespace n { extern "C" __device__ void g(int) {} }'),
        ("g", 'namespace n { extern "C" __device__ void g(int) {} } __device__ void g(float) {}'),
        ("g", '#define D(f) namespace n { extern "C" __device__ void f(int) {} }\nD(g)'),
    ],
)
def test_classes_are_compared_however_a_function_is_named(name, around):
    other = cuda.CUSource('extern "C" __device__ void g(float);')
    assert call("void(int32)", [cuda.CUSource(around), other], name=name).cubin
    with pytest.raises(numba_lto.PrototypeError, match="parameter 1"):
        call("void(float32)", [cuda.CUSource(around), other], name=name)


@pytest.mark.parametrize("kind", ["PTX", "cubin", "LTOIR"])
def test_prebuilt_code_with_structs_and_16_bits(kind):
    def link(signature, prototype):
        return call(signature, prebuilt(definition(prototype), kind, "sm_90"), lto=False)

    assert link("float16(float16)", "__half g(__half)").cubin
    assert link("void(UniTuple(float32, 3))", "void g(float3)").cubin
    for signature, prototype in [
        ("float32(int16)", "double g(double, double, short)"),
        ("float16(float16)", "__half g(__half, __half)"),
        ("void(UniTuple(uint8, 4))", "void g(uchar4)"),
        ("void(int32, complex64)", "void g(int, float2)"),
    ]:
        with pytest.raises(numba_lto.PrototypeError):
            link(signature, prototype)


def compiled_from_python(function, signature, output):
    info = {"abi_name": "op"}
    code, _ = cuda.compile(function, signature, abi="c", abi_info=info, cc=(9, 0), output=output)
    return {"ptx": cuda.PTXSource, "ltoir": cuda.LTOIR}[output](code)


@pytest.mark.parametrize(("output", "lto"), [("ptx", True), ("ptx", False), ("ltoir", False)])
def test_cxx_calls_a_void_python_function(output, lto):
    def op(p):
        p[0] = 703

    def link(parameters, arguments):
        text = f'extern "C" __device__ void op({parameters});\n'
        text += f'extern "C" __device__ void g(int* p) {{ op({arguments}); }}'
        return call(types.void(POINTER), [cuda.CUSource(text), callee], lto=lto)

    callee = compiled_from_python(op, types.void(POINTER), output)
    assert "Prototype" not in link("int*", "p").log
    with pytest.raises(numba_lto.PrototypeError, match="declares op differently"):
        link("int*, short", "p, 1")


def test_compiled_python_calls_a_void_cxx_function():
    callee = cuda.CUSource('extern "C" __device__ void inner(int* p) { *p = 1; }')
    void = cuda.declare_device("inner", types.void(POINTER), abi="c")
    wrong = cuda.declare_device("inner", types.int64(POINTER), abi="c")

    def ignores(p):
        void(p)

    def reads(p):
        p[0] = wrong(p)

    def link(function):
        caller = compiled_from_python(function, (POINTER,), "ptx")
        return call(types.void(POINTER), [caller, callee], name="op")

    assert link(ignores).cubin
    with pytest.raises(numba_lto.PrototypeError, match="declares inner differently"):
        link(reads)


def test_an_intrinsic_passes_float16():
    @intrinsic
    def g(typing, x):
        def generate(context, builder, signature, arguments):
            kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
            return builder.call(ir.Function(builder.module, kind, "g"), arguments)

        return x(x), generate

    def kernel(a):
        a[0] = g(a[1])

    def link(prototype):
        source = cuda.CUSource(definition(prototype))
        return build(cuda.jit(lto=False, link=[source])(kernel), "void(float16[::1])")

    assert link("__half g(__half)").cubin
    with pytest.raises(numba_lto.PrototypeError):
        link("__half g(__half, double)")


def test_the_probe_asks_only_about_functions_that_can_be_linked_to():
    text = b"""
    static __device__ int a(int x) { if (x) { return 1; } return 0; }
    inline __device__ int b() { return 0; }
    __device__ int mangled() { return 0; }
    struct S { __device__ int method() { return 0; } };
    extern "C" __global__ void kernel() {}
    extern "C" __device__ int one(char c = '{') { return 0; }  // extern "C" int no() {}
    extern "C" { static __device__ int c() { return 0; } __device__ float* two(int) { } }
    __device__ int after() { return 0; }
    """
    assert probe.names_to_ask((), text) == ["one", "two"]


def ptx_of(kernel, arch="sm_90"):
    """The PTX after LTO, or else the kernel's own."""
    arguments = (types.float64[::1],)
    done = routes.provide(HOST, kernel, arguments, Arch.parse(arch), is_launch=False)
    if done.request.options.lto:
        return link_kernel(done.request, layers.current(), to_ptx=True).linked.output.decode()
    return compile_kernel(done.request, layers.current(), lto=False)[0][0].data.decode()


def stored_constants(code):
    """What a kernel stores in its array, if LTO has folded all of it to constants."""
    if re.search(r"\bcall\b", code):
        return None
    values = dict(re.findall(r"mov\.\w+\s+(%\w+), (-?\d\w*);", code))
    stores = re.findall(r"st\.global\.\w+\s+\[%\w+(?:\+(\d+))?\], ([-%\w]+);", code)
    literals = {int(offset or 0): values.get(value, value) for offset, value in stores}
    if any(literal.startswith("%") for literal in literals.values()):
        return None
    bits = [int(text.replace("0d", "0x"), 0) % 2**64 for _, text in sorted(literals.items())]
    return [struct.unpack("d", struct.pack("Q", pattern))[0] for pattern in bits]


def without_a_gpu(pair, arch):
    """Returns how far the pair was followed, and its fault."""
    try:
        if not pair.lto or pair.linked_as in ("PTX", "cubin"):
            return "linked", build(pair.kernel(arch), SIGNATURE, arch) and pair.fault(None)
        got = stored_constants(ptx_of(pair.kernel(arch), arch))
    except numba_lto.PrototypeError as refusal:
        return "refused", pair.fault(refusal)
    return "linked" if got is None else "folded", pair.fault(None, got)


@pytest.mark.parametrize(("arch", "first"), [("sm_90", 0), ("sm_100", 34)])
def test_generated_pairs_are_refused_or_right(arch, first):
    pairs = [Pair(seed) for seed in range(first, first + 20)]
    assert any(pair.linked_as == "LTOIR" for pair in pairs)
    assert any(pair.mistake == "pointee" for pair in pairs)
    outcomes, faults = zip(*(without_a_gpu(pair, arch) for pair in pairs), strict=True)
    assert not any(faults), "\n".join(filter(None, faults))
    assert set(outcomes) == {"refused", "linked", "folded"}


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 320, 20))
def test_generated_pairs_are_refused_or_give_the_right_values(first, monkeypatch):
    """In other processes, since an illegal access spoils the context for good."""
    monkeypatch.setenv("NUMBA_CUDA_ENABLE_PYNVJITLINK", "1")
    script = [sys.executable, ROOT / "tests" / "prototype_pairs.py"]
    results = []
    while (seed := first + len(results)) < first + 20:
        done = subprocess.run([*script, f"{seed}", f"{first + 20}"], capture_output=True, text=True)
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]
        results += lines or [["failed", Pair(seed).describe(f"the process died\n{done.stderr}")]]
    faults = [fault for _, fault in results if fault]
    assert not faults, "\n".join(faults)
    assert {"ran", "refused"} <= {outcome for outcome, _ in results}
