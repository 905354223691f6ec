"""What pointers point to, and what 16 bits mean."""

import pytest
from prototype_calls import both_hosts, cuda_of, definition, faults, library, refusal, types_of

import numba_lto

TYPES = """
struct __half { unsigned short bits; };
struct __nv_bfloat16 { unsigned short bits; };
struct Halves { __half x, y; };
struct Point { float x, y, z; };
struct Mixed { float a; double b; };
struct Storage { char bytes[24]; };
typedef __nv_bfloat16 Brain;
__device__ Point origin;  // debug information leaves out the fields of an unused struct
"""
OTHER_SIZE = "points to numbers of another size"
POINTERS = [
    ("void(P(float32))", "c", "void g(const double*)", OTHER_SIZE),
    ("void(P(int64))", "numba", "int g(void*, int*)", OTHER_SIZE),
    ("void(P(float16))", "c", "void g(float&)", OTHER_SIZE),
    ("void(P(float32))", "c", "void g(__half*)", OTHER_SIZE),
    ("void(P(float32))", "c", "void g(volatile double*)", OTHER_SIZE),
    ("void(P(float32))", "c", "void g(double2*)", OTHER_SIZE),
    ("void(P(float64))", "c", "void g(Point*)", OTHER_SIZE),
    ("void(P(float64))", "c", "void g(float (*)[4])", OTHER_SIZE),
    ("void(P(complex128))", "c", "void g(float2*)", OTHER_SIZE),
    ("P(float32)(int32)", "c", "double* g(int)", OTHER_SIZE),
    ("void(float32[::1])", "c", "void g(void*, void*, long, long, double*, long, long)", "g"),
    ("void(P(float32), P(float64))", "c", "void g(void*, char*)", None),
    ("void(P(uint8), voidptr)", "c", "void g(double*, double*)", None),
    ("void(P(float32), P(int64))", "c", "void g(struct Opaque*, Storage*)", None),
    ("void(P(float32), P(float32), P(float16))", "c", "void g(float4*, Point*, Halves*)", None),
    ("void(P(float32), P(float32))", "c", "void g(float (*)[3], Mixed*)", None),
    ("void(P(int32), P(float32), P(int64))", "c", "void g(unsigned*, int*, float2*)", None),
    ("void(P(complex64), P(complex64), P(float16))", "c", "void g(float*, double*, Brain*)", None),
]
HALVES = [
    ("void(float16)", "c", "void g(Brain)", "parameter 1"),
    ("void(int32, bfloat16)", "c", "void g(int, const __half)", "parameter 2"),
    ("float16(int32)", "c", "Brain g(int)", "return types"),
    ("bfloat16(int32)", "numba", "int g(__half*, int)", "receives the result"),
    ("bfloat16(float16, bfloat16)", "c", "Brain g(__half, Brain)", None),
    ("float16(uint16, bfloat16)", "numba", "int g(__half&, Brain, unsigned short)", None),
]


@both_hosts
@pytest.mark.filterwarnings("error:The definition of")
def test_only_what_no_right_program_can_mean_is_refused(host):
    cases = POINTERS + HALVES
    assert faults(host, cases, cuda_of(host).CUSource(TYPES + library(cases))) == []


def test_halves_in_tuples():
    cases = [
        ("UniTuple(bfloat16, 2)(int32)", "numba", "int g(Halves*, int)", "receives the result"),
        ("void(Tuple([int16, bfloat16]))", "c", "void g(short, __half)", "parameter 2"),
        ("UniTuple(float16, 2)(Tuple([int16, bfloat16]))", "c", "Halves g(short, Brain)", None),
    ]
    assert faults("numba.cuda", cases, cuda_of("numba.cuda").CUSource(TYPES + library(cases))) == []


def test_the_toolkits_own_halves():
    text = "#include <cuda_bf16.h>\n" + definition("__half g(__nv_bfloat16)")
    link = cuda_of("numba.cuda").CUSource(text)
    assert refusal("numba.cuda", "float16(bfloat16)", link) is None
    assert "__device__ __half g(__half)" in refusal("numba.cuda", "float16(float16)", link)


def test_arrays_and_booleans_on_numba_cuda_mlir():
    cases = [
        ("void(float32[::1])", "c", "void g(void*, float*, long, long, long)", None),
        ("void(float32[::1])", "c", "void g(void*, double*, long, long, long)", OTHER_SIZE),
        ("void(float32[:, :])", "c", "void g(void*, float*, long, long, long, long, long)", None),
        ("void(float32[::1])", "c", "void g(float*)", "parameters"),
        ("boolean(int32)", "numba", "int g(int*, int)", "receives the result"),
        ("boolean(P(boolean))", "numba", "int g(bool*, int*)", None),
    ]
    host = "numba_cuda_mlir.cuda"
    assert faults(host, cases, cuda_of(host).CUSource(library(cases))) == []


@pytest.mark.parametrize("arch", ["sm_90", pytest.param("sm_100", marks=pytest.mark.long)])
def test_vectors_and_nested_structs_on_numba_cuda_mlir(arch):
    cuda, types = cuda_of("numba_cuda_mlir.cuda"), types_of("numba_cuda_mlir.cuda")
    struct = cuda_of("numba_cuda_mlir.cuda.experimental.struct").struct
    inner = struct([("a", types["float32"]), ("b", types["int32"])], "Inner")
    outer = struct([("inner", inner._type), ("c", types["float64"])], "Outer")
    structs = """struct Inner { float a; int b; };
        struct Right { Inner inner; double c; };
        struct Wrong { Inner inner; long c; };"""

    def call(kind, value, taken):
        link = cuda.CUSource(structs + definition(f"void g({taken})"))
        g = cuda.declare_device("g", types["void"](kind), link=link, abi="c")
        scope = {"g": g, "cuda": cuda, "outer": outer}
        exec(f"def kernel(): g({value})", scope)
        return numba_lto.build(cuda.jit(scope["kernel"]), (), arch)

    for kind, value, right, wrong in [
        (cuda.float32x4, "cuda.float32x4(1, 2, 3, 4)", "float4", "int4"),
        (cuda.float32x3, "cuda.float32x3(1, 2, 3)", "float3", "float2"),
        (outer._type, "outer()", "Right", "Wrong"),
    ]:
        assert call(kind, value, right).cubin
        with pytest.raises(numba_lto.PrototypeError, match="other fields"):
            call(kind, value, wrong)


@both_hosts
def test_a_result_that_is_declared_as_its_place_may_only_be_ignored(host):
    cuda, types = cuda_of(host), types_of(host)
    link, pointer = cuda.CUSource(definition("int g(int*)")), types["P"](types["int32"])
    g = cuda.declare_device("g", pointer(), link=link)

    def ignores(out):
        g()
        cuda.nanosleep(1)  # which is inline assembly

    def reads(out):
        result = g()
        out[0] = result[0]

    assert numba_lto.build(cuda.jit(ignores), (pointer,), "sm_90").cubin
    with pytest.raises(numba_lto.PrototypeError, match="receives the result"):
        numba_lto.build(cuda.jit(reads), (pointer,), "sm_90")
