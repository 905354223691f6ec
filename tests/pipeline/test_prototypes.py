import pytest
from numba import cuda, float32, types
from support import F_SOURCE, build, calls_f, cubin, source

import numba_lto
from numba_lto.toolkit import libraries, nvrtc

both_ways = pytest.mark.parametrize("lto", [True, False])


def defined(prototype, prefix=""):
    body = "" if prototype.startswith("void ") else "return {};"
    return cuda.CUSource(f'{prefix}\nextern "C" __device__ {prototype} {{ {body} }}', "f.cu")


def to_ptx(linked):
    library = libraries.find("nvrtc")
    flags = ["-arch=compute_90", "-rdc=true"]
    return nvrtc.compile_source(library, linked.data.encode(), "f.cu", {}, flags).output


@both_ways
@pytest.mark.parametrize(
    ("prototype", "problem"),
    [
        ("float f(float)", 'declare it with abi="c"'),
        ("int f(float *, double)", "parameter 2"),
        ("int f(float *, int)", "parameter 2"),
        ("int f(double *, float)", "receives the result"),
        ("int f(int *, float)", "receives the result"),
        ("int f(bool *, float)", "receives the result"),
        ("int f(double2 *, float)", "receives the result"),
        ("int f(float *, float, float)", "takes 3 parameters and Numba passes 2"),
        ("void f(float *, float)", "return types differ"),
    ],
)
def test_a_wrong_definition_in_a_source(prototype, problem, lto):
    with pytest.raises(numba_lto.PrototypeError, match=problem) as caught:
        cubin(defined(prototype), lto=lto)
    assert 'expected: extern "C" __device__ int f(float*, float)' in str(caught.value)
    assert f"found:    {prototype}" in str(caught.value)


def test_the_numba_abi_declared_as_c():
    f = cuda.declare_device("f", "float32(float32)", link=cuda.CUSource(F_SOURCE), abi="c")

    @cuda.jit
    def kernel(a):
        a[0] = f(a[1])

    with pytest.raises(numba_lto.PrototypeError, match='without abi="c"'):
        build(kernel)


@pytest.mark.parametrize("prototype", ["int f(float*, double)", "float f(float)"])
def test_a_wrong_definition_in_ptx(prototype):
    with pytest.raises(numba_lto.PrototypeError, match=r"(?s)in f\.ptx.*found: .*<4 bytes>"):
        cubin(cuda.PTXSource(to_ptx(defined(prototype)), "f.ptx"))


@both_ways
def test_what_the_linker_reports_about_other_inputs(binaries, lto):
    f = cuda.declare_device("f", "float32(float64)", link=binaries["f.o"])

    @cuda.jit(lto=lto)
    def kernel(a):
        a[0] = f(a[1])

    with pytest.raises(numba_lto.PrototypeError, match=r"(?s)f\.o.*Prototype doesn't match"):
        build(kernel)


@both_ways
@pytest.mark.parametrize(
    ("signature", "abi", "prototype"),
    [
        ("void(float32)", "c", "void g(float)"),
        ("void(float32)", "numba", "int g(int&, const float)"),
        ("uint8(boolean)", "c", "unsigned char g(bool)"),
        ("int32(int32)", "numba", "int g(void*, Mode)"),
        ("float16(float16)", "numba", "int g(__half*, __half)"),
        ("float16(float16)", "c", "__half g(__half)"),
        ("int64(CPointer(float32))", "c", "size_t g(const float4* __restrict__)"),
        ("float32(uint64)", "numba", "int g(float&, struct Opaque*)"),
        ("complex64(complex64)", "numba", "int g(float2*, float, float)"),
        ("complex64(complex64)", "numba", "int g(float*, float, float)"),
        ("UniTuple(float32, 4)(int8)", "numba", "int g(float2*, char)"),
        ("UniTuple(float16, 2)(int8)", "numba", "int g(__half*, char)"),
        ("complex128(float32)", "c", "double2 g(float)"),
        ("Tuple((int8, float64))(int8)", "numba", "int g(Pair*, char)"),
        ("float32(boolean)", "numba", "int g(void*, bool)"),
        ("CPointer(int8)(uint64)", "numba", "int g(void**, float (*)(float))"),
        ("void(UniTuple(float32, 2))", "c", "void g(float, float)"),
        ("void(float32[::1])", "c", "void g(void*, void*, long, long, float*, long, long)"),
        ("void(int64)", "c", "void g(Wrapper)"),
    ],
)
@pytest.mark.filterwarnings("error:The definition of")
def test_correct_code_is_accepted(signature, abi, prototype, lto):
    prefix = "#include <cuda_fp16.h>\nenum class Mode { a }; struct Wrapper { long value; };"
    prefix += "struct Pair { char a; double b; };"
    g = cuda.declare_device("g", signature, link=defined(prototype, prefix), abi=abi)

    def kernel(argument):
        g(argument)

    assert build(cuda.jit(lto=lto)(kernel), g.sig.args).cubin


def test_a_void_c_function_after_an_lto_link(f_cu, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    cubin(f_cu)
    g = cuda.declare_device("g", "void(float32)", link=defined("void g(float)"), abi="c")

    @cuda.jit(debug=True, opt=False)
    def kernel(a):
        g(a[0])

    assert "Prototype" not in build(kernel).log


@both_ways
def test_a_void_c_function_that_numba_compiled(lto):
    def g(pointer):
        pointer[0] = 1

    pointer = types.CPointer(float32)
    ptx, _ = cuda.compile(g, (pointer,), abi="c", cc=(9, 0))
    declared = cuda.declare_device("g", types.void(pointer), link=cuda.PTXSource(ptx), abi="c")

    @cuda.jit(lto=lto)
    def kernel(p):
        declared(p)

    assert "Prototype" not in build(kernel, (pointer,)).log


def test_other_things_with_the_same_name_are_not_mistaken_for_it(binaries):
    others = [
        "[[maybe_unused]] static __device__ double f(double x) { return x; }",
        "__device__ int f(int x) { return x; } __device__ int f(char x) { return x; }",
        "struct f {}; template <class T> __device__ T g(T x) { return x; }",
        "#define f 1\n",
    ]
    for other in others:
        assert cubin(cuda.CUSource(other), binaries["f.ltoir"])


def test_one_compile_serves_functions_that_are_declared_later(f_cu, runs):
    names = ["late1", "late2", "late3"]
    f_cu.write_text("".join(source(name=name) for name in names).replace("x)", "x, int)", 1))
    cubin(f_cu, name="late2"), cubin(f_cu, name="late3")
    assert runs()["nvrtc"] == 1
    with pytest.raises(numba_lto.PrototypeError):
        cubin(f_cu, name="late1")


def test_a_function_made_by_a_macro_is_checked_too(f_cu, runs):
    f_cu.write_text(
        '#define OP(name, T) extern "C" __device__ int op_##name(float*, T) { return 0; }\n'
        "OP(a, float) OP(b, float) OP(c, float) OP(d, float) OP(wrong, int)"
    )
    cubin(f_cu, name="op_a"), cubin(f_cu, name="op_b")
    runs()
    cubin(f_cu, name="op_c"), cubin(f_cu, name="op_d")
    with pytest.raises(numba_lto.PrototypeError):
        cubin(f_cu, name="op_wrong")
    assert "nvrtc" not in runs()


@pytest.mark.parametrize(
    ("prefix", "options"),
    [
        ("", {"options": ["-w"]}),
        ("#pragma nv_diag_suppress 1215, 1444\n", {}),
        ("#define scalar float\n#define type 1\n#define v 2\n#define code 3\n", {}),
    ],
)
def test_the_source_cannot_silence_the_check(prefix, options):
    text = prefix + F_SOURCE.replace("float x", "int x")
    with pytest.raises(numba_lto.PrototypeError, match="parameter 2"):
        cubin(numba_lto.Source.from_string(text, **options))


def test_cxx11_is_checked_by_size():
    with pytest.raises(numba_lto.PrototypeError, match="parameter 2"):
        cubin(numba_lto.Source.from_string(F_SOURCE.replace("float x", "double x"), std=11))


@pytest.mark.parametrize(
    "around",
    [
        "namespace n { %s }",
        "%s __device__ int f(int x) { return x; }",
        "namespace n { %s } __device__ int f(int* r, int x) { return x; }",
        "namespace n { %s } [[maybe_unused]] static __device__ int f(int x) { return x; }",
        "namespace n { %s } inline __device__ int f(int* r, int x) { return x; }",
    ],
)
def test_a_definition_in_a_namespace_or_beside_a_namesake(around):
    assert cubin(cuda.CUSource(around % F_SOURCE))
    with pytest.raises(numba_lto.PrototypeError, match="parameter 2"):
        cubin(cuda.CUSource(around % F_SOURCE.replace("float x", "double x")))


@pytest.mark.parametrize(
    ("signature", "abi", "prototype"),
    [
        ("complex64(float32)", "numba", "int g(double2*, float)"),
        ("complex128(float32)", "c", "float2 g(float)"),
    ],
)
def test_structs_are_compared_by_size(signature, abi, prototype):
    g = cuda.declare_device("g", signature, link=defined(prototype), abi=abi)
    with pytest.raises(numba_lto.PrototypeError):
        build(cuda.jit(lambda x: (g(x), None)[1]), g.sig.args)


def test_each_declaration_of_one_name_is_checked(f_cu):
    wrong, right = (cuda.declare_device("f", f"float32({kind})") for kind in ("int32", "float32"))
    helper = cuda.jit(lambda x: wrong(1), device=True)

    @cuda.jit(link=[f_cu])
    def kernel(a):
        a[0] = helper(a[0]) + right(a[1])

    with pytest.raises(numba_lto.PrototypeError, match=r"float32\(int32\)"):
        build(kernel)


def test_a_right_declaration_does_not_hide_a_wrong_definition(binaries):
    declares = cuda.CUSource('extern "C" __device__ int f(float*, double);')
    f = cuda.declare_device("f", "float32(float64)", link=[declares, binaries["f.o"]])

    @cuda.jit
    def kernel(a):
        a[0] = f(a[1])

    with pytest.raises(numba_lto.PrototypeError):
        build(kernel)


def test_the_switch_and_the_cache(monkeypatch):
    kernel = calls_f(defined("int f(float*, int)"), cache=True)
    monkeypatch.setenv("NUMBA_LTO_CHECK_PROTOTYPES", "0")
    assert build(kernel).cubin
    monkeypatch.delenv("NUMBA_LTO_CHECK_PROTOTYPES")
    with pytest.raises(numba_lto.PrototypeError):
        build(kernel)
