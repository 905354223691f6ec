"""Prebuilt LTO-IR is checked like any other input."""

import pytest
from numba import cuda, types
from prototype_calls import both_hosts, cuda_of, definition, faults, library, refusal
from prototype_pairs import prebuilt
from support import build, calls_f, forget

import numba_lto
from numba_lto.pipeline.link import stubs

TYPES = """
struct __half { unsigned short bits; };
struct Mixed { float a; int b; };
struct Nested { float a[2]; };
struct Tail { int a; char b; };
struct alignas(16) Wide { float x, y, z; };
struct State { int a; double b; };
"""
CLASS = "another size or class"
MANY = "float, " * 8
CASES = [
    ("float32(float32)", "numba", "float g(float)", 'declare it with abi="c"'),
    ("float32(float32)", "c", "int g(float*, float)", 'without abi="c"'),
    ("float32(float32)", "c", "float g(float, float)", "takes 2 parameters"),
    ("float32(float32)", "c", "float g(double)", CLASS),
    ("float32(float32)", "c", "float g(int)", "found:    float g4(int)"),
    ("float32(int32)", "c", "float g(short)", CLASS),
    ("int64(int32)", "c", "double g(int)", "return types differ"),
    ("void(voidptr, float64)", "c", "void g(State*, long)", CLASS),
    ("int32(voidptr)", "c", "float g(State*)", "does not match"),
    ("void(voidptr, int32)", "c", "void g(State*, short)", CLASS),
    ("void(float16, int32)", "c", "void g(__half, float)", CLASS),
    ("void(int32, int32)", "c", "void g(Mixed)", "fields"),
    (f"void({'int32, ' * 8}voidptr)", "c", f"void g({MANY}State*)", CLASS),
    ("void(int64, voidptr)", "c", "void g(void*, long)", "changed places"),
    (f"void({'float32, ' * 8}voidptr)", "c", f"void g({MANY}State*)", None),
    ("float32(P(float32), uint64)", "numba", "int g(void*, float4*, State&)", None),
    ("boolean(boolean, uint16, uint8)", "c", "bool g(bool, short, char)", None),
    ("float16(float16)", "c", "__half g(__half)", None),
    ("complex64(complex64)", "c", "float2 g(float2)", None),
    ("void(float32, float32)", "c", "void g(Nested)", None),
    ("float64(P(int32))", "numba", "int g(double*, float*)", None),
    ("int32(int32)", "c", "__attribute__((used)) inline int g(int)", None),
    (f"void({'int64, ' * 7}int32, int32, int32)", "c", f"void g({'long, ' * 7}{MANY[:19]})", CLASS),
    (
        f"void({'int64, ' * 8}int32, int64)",
        "c",
        f"void g({'long, double, ' * 4}float, long)",
        CLASS,
    ),
    (f"void({'int64, ' * 9}int32)", "c", f"void g({'long, void*, ' * 4}void*, int)", None),
    ("void(int32, int8, int8)", "c", "void g(Tail, char)", None),
    ("void(float32, float32, float32)", "c", "void g(Wide)", None),
    ("void(float32, float32, float32)", "c", "void g(float4)", "fields"),
]
SLOT = "receives the result"
RESULTS = [
    ("float32", "double* out", "*out = x;", SLOT),
    ("float64", "float& out", "if (x > 0) return 1; out = x;", SLOT),
    ("boolean", "int* out", "*out = x > 0;", SLOT),
    ("complex64", "double2* out", "*out = {x, -x};", SLOT),
    ("complex128", "float2* out", "*out = {x, -x};", SLOT),
    ("complex64", "float* out", "out[0] = x; out[1] = -x;", None),
    ("float32", "void* out", "if (x > 0) *(float*)out = x; else *(double*)out = x;", None),
    ("float64", "double* out", "atomicAdd(out, (double)x); *(float*)(void*)out = x;", None),
    ("void", "int* out", "*out = x;", None),
]
# From sm_100 on, pointers in LTO-IR have no types.
POINTEES = [
    ("float32(float32)", "numba", "int g(double*, float)", "receives the result"),
    ("int32(voidptr)", "numba", "int g(float&, void*)", "receives the result"),
    (f"void({'P(float32), ' * 4}int32)", "c", f"void g({'double*, ' * 4}int)", "another size"),
    ("void(P(int64), P(float32))", "c", "void g(int*, void*)", "numbers of another size"),
]


def as_ltoir(text, arch, host="numba.cuda"):
    return cuda_of(host).LTOIR(prebuilt(text, "LTOIR", arch).data, "library.ltoir")


@pytest.mark.filterwarnings("error:The definition of")
@pytest.mark.parametrize(
    ("host", "built_for", "arch"),
    [
        ("numba.cuda", "sm_90", "sm_90"),
        ("numba_cuda_mlir.cuda", "sm_100", "sm_100"),
        pytest.param("numba_cuda_mlir.cuda", "sm_75", "sm_90", marks=pytest.mark.long),
        pytest.param("numba.cuda", "sm_75", "sm_100", marks=pytest.mark.long),
    ],
)
def test_counts_sizes_and_classes_are_compared(host, built_for, arch):
    cases = CASES + POINTEES * (arch == "sm_90")
    assert faults(host, cases, as_ltoir(TYPES + library(cases), built_for, host), arch) == []


@both_hosts
def test_what_is_written_shows_the_result_where_pointers_have_no_types(host):
    # numba-cuda-mlir cannot take a complex number through the first pointer.
    rows = [row for row in RESULTS if host == "numba.cuda" or "complex" not in row[0]]
    cases = [(f"{result}(float32)", "numba", out, why) for result, out, _, why in rows]
    text = "".join(
        f'extern "C" __device__ int g{number}({out}, float x) {{ {body} return 0; }}'
        for number, (_, out, body, _) in enumerate(rows)
    )
    assert faults(host, cases, as_ltoir(text, "sm_100", host), "sm_100") == []


@both_hosts
@pytest.mark.parametrize("name", ["lto.fatbin", "lto.o", "lto.a"])
def test_ltoir_in_a_container(host, name, binaries):
    link = str(binaries[name])
    assert refusal(host, "float32(float32)", link, "numba", "f") is None
    assert name in refusal(host, "float32(int32)", link, "numba", "f")


@pytest.mark.parametrize("lineinfo", [False, True])
def test_what_cuda_compile_made(lineinfo):
    def g(pointer, flag, value):
        pointer[0] = value.real if flag else 1

    signature = types.void(types.CPointer(types.float32), types.boolean, types.complex64)
    options = {"abi": "c", "cc": (9, 0), "output": "ltoir", "lineinfo": lineinfo}
    link = cuda.LTOIR(cuda.compile(g, signature, abi_info={"abi_name": "g"}, **options)[0])
    assert refusal("numba.cuda", "void(P(float32), boolean, complex64)", link) is None
    assert CLASS in refusal("numba.cuda", "void(P(float32), boolean, int32, float32)", link)


def test_a_weak_default_in_a_source_does_not_hide_the_definition():
    weak = cuda.CUSource(definition("__attribute__((weak, used)) inline float g(float)"))
    strong = as_ltoir(definition("float g(int)"), "sm_90")
    assert CLASS in refusal("numba.cuda", "float32(float32)", [weak, strong])


def test_one_declaration_does_not_hide_the_fault_of_another():
    link = as_ltoir(definition("void g(double)") + definition("void g(void*)", "h"), "sm_90")
    pointer = types.CPointer(types.complex64)
    g = cuda.declare_device("g", types.void(pointer), link=link, abi="c")
    h = cuda.declare_device("h", "void(int64)", abi="c")

    @cuda.jit
    def kernel(p):
        g(p)
        h(1)

    with pytest.raises(numba_lto.PrototypeError, match=f"definition of g .*{CLASS}"):
        build(kernel, (pointer,))


def test_what_is_known_under_one_abi_does_not_answer_for_the_other():
    text = 'extern "C" __device__ int g(double* out, float x) { *out = x; return 0; }'
    link = as_ltoir(text, "sm_100")
    assert refusal("numba.cuda", "int32(P(float32), float32)", link, arch="sm_100") is None
    assert SLOT in refusal("numba.cuda", "float32(float32)", link, "numba", arch="sm_100")


def test_an_input_is_read_once_for_all_kernels_and_runs(monkeypatch):
    link, reads = as_ltoir(definition("int g(float*, float)", "f"), "sm_90"), []
    read = stubs.read
    monkeypatch.setattr(stubs, "read", lambda *given: reads.append(given) or read(*given))
    first = build(calls_f(link)).cubin
    assert len(reads) == 1
    forget()
    assert build(calls_f(link, max_registers=40, lineinfo=True)).cubin != first
    assert len(reads) == 1
