"""Switching on changes no number: the floating-point instructions are those of the host alone."""

import collections
import contextlib
import importlib
import itertools
import math
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from cuda.core import Program, ProgramOptions
from numba import cuda as numba_cuda
from support import QUICK_NVCC, SIGNATURE, build

import numba_lto
from numba_lto import Source
from numba_lto.binaries import elf
from test_binary_generation import nvcc

PACKAGES = {"numba-cuda": "numba.cuda", "mlir": "numba_cuda_mlir.cuda"}
# By the low nine bits of an instruction, from sm_75 on.
OPCODES = {0x20: "FMUL", 0x21: "FADD", 0x23: "FFMA", 0x102: "FCHK", 0x108: "MUFU"}
OPCODES |= {0x28: "DMUL", 0x29: "DADD", 0x2B: "DFMA"}
KINDS = ["source", "ptx", "cubin", "ltoir", "object", "archive", "source and ptx"]
AWKWARD = [1e38, 2e38, -3e38, 1e6, 1e-38, 1e-40, -3e-45, 1e-20, 0.0, 1 / 3, 7.0, -1.1]
EVERY_OPERATION = """extern "C" __device__ float f(float x, float y) {
  return x * y - y * 3 + x / y + sqrtf(x); }"""


@pytest.fixture(params=PACKAGES)
def cuda(request):
    return pytest.importorskip(PACKAGES[request.param])


@pytest.fixture
def stand_in(cuda, device, monkeypatch):
    # cuda.core asks the driver whether it could load the PTX that the host alone compiles.
    module = sys.modules[Program.__module__]
    monkeypatch.setattr(module, "driver_version", lambda: (99, 0, 0), raising=False)
    if "mlir" in cuda.__name__:
        devices = importlib.import_module("numba_cuda_mlir.numba_cuda.cudadrv.devices")
        monkeypatch.setattr(devices, "get_context", lambda devnum=None: device)


@contextlib.contextmanager
def host_alone():
    numba_lto.disable()
    try:
        yield
    finally:
        numba_lto.enable()


def arithmetic_of(cubin):
    """Count the instructions by their name and the bits for function, rounding and flushing."""
    code = b"".join(s.data for s in elf.sections(cubin) if s.name.startswith(".text."))
    return collections.Counter(
        (OPCODES[low & 0x1FF], high >> 10 & (0x7F if low & 0x1FF == 0x108 else 0x70))
        for low, high in struct.iter_unpack("<QQ", code)
        if low & 0x1FF in OPCODES
    )


def cubin_of(kernel):
    (compiled,) = kernel.overloads.values()
    if hasattr(compiled, "metadata"):
        return bytes(compiled.metadata["cubin"])
    return bytes(compiled._codelibrary.get_cubin().code)


def expression(generator, functions):
    """Each has a quotient, a product that can be fused, a root and another function."""
    x, y = generator.sample("xy", 2)
    terms = [f"{x} / {y}", f"{x} * {y}", f"{functions[0]}({y})"]
    terms += [f"{generator.choice(functions[1:])}({x})", f"{y} * {y}"]
    generator.shuffle(terms)
    return "".join(term + generator.choice([" + ", " - "]) for term in terms) + f"{x} * {x}"


def inputs_of_each_kind(cuda, text, folder):
    def from_nvrtc(kind):
        is_lto = kind == "ltoir" or None
        options = ProgramOptions(
            arch="sm_90", relocatable_device_code=True, link_time_optimization=is_lto
        )
        (folder / f"f.{kind}").write_bytes(Program(text, "c++", options).compile(kind).code)
        return [str(folder / f"f.{kind}")]

    (folder / "f.cu").write_text(text)
    images = "arch=compute_90,code=[lto_90,sm_90]"
    nvcc.run(folder / "f.cu", "-dc", "-gencode", images, "-o", folder / "f.o")
    subprocess.run(["ar", "rc", folder / "f.a", folder / "f.o"], check=True)
    empty = cuda.PTXSource(b".version 8.0\n.target sm_90\n.address_size 64\n")
    return {
        **{kind: from_nvrtc(kind) for kind in ("ptx", "cubin", "ltoir")},
        "source": [cuda.CUSource(text)],
        "source and ptx": [str(folder / "f.cu"), empty],
        "object": [str(folder / "f.o")],
        "archive": [str(folder / "f.a")],
    }


def cases(cuda, seed, folder, per_kind):
    """Yield a description, and a function that compiles that kernel anew."""
    generator = random.Random(seed)
    in_cxx = expression(generator, ["sqrtf", "sinf", "expf", "logf"])
    in_python = expression(generator, ["math.sqrt", "math.cos", "math.exp"])
    text = f"""extern "C" __device__ float f(float x, float y) {{ return {in_cxx}; }}
        extern "C" __device__ float product(float x, float y) {{ return x * y; }}
        extern "C" __device__ float quotient(float x, float y) {{ return x / y; }}"""
    python = f"""def kernel(a):
        i = 8 * cuda.threadIdx.x
        x, y = a[i], a[i + 1]
        a[i + 2], a[i + 3] = f(x, y), {in_python}
        a[i + 4], a[i + 5] = product(x, x) - y, quotient(x, y)
        a[i + 6], a[i + 7] = y * y, y / x"""
    (folder / "kernel.py").write_text(python)
    links = inputs_of_each_kind(cuda, text, folder)
    informations = [{}, {"lineinfo": True}, {"debug": True, "opt": False}, {"opt": False}]
    choices = [
        {"fastmath": fastmath, **lto, **information}
        for fastmath in (True, False)
        for lto in ({}, {"lto": True}, {"lto": False})
        for information in informations
        # Whether a host alone can link these depends on the release and the target.
        if not (lto.get("lto") and "debug" in information)
    ]
    generator.shuffle(choices)
    remaining = itertools.cycle(choices)
    for kind in KINDS:
        needs_lto = kind == "ltoir" and "mlir" in cuda.__name__
        usable = (options for options in remaining if options.get("lto", True) or not needs_lto)
        for options in itertools.islice(usable, per_kind):

            def compiled(kind=kind, options=options, **changes):
                names = {"cuda": cuda, "math": math, "__name__": __name__}
                for name in "f", "product", "quotient":
                    names[name] = cuda.declare_device(name, "float32(float32, float32)", abi="c")
                exec(compile(python, str(folder / "kernel.py"), "exec"), names)
                return cuda.jit(SIGNATURE, link=[*links[kind]], **options | changes)(
                    names["kernel"]
                )

            yield (kind, options), compiled


def by_the_host_alone(compiled):
    with host_alone():
        try:
            return compiled()
        except Exception as error:
            # numba-cuda alone cannot merge a kernel that has lines with C++.
            if "'Debug Info Version': IDs have conflicting" not in str(error):
                raise
            return compiled(lineinfo=False)


@pytest.mark.nvcc
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_the_instructions_are_those_of_the_host_alone(cuda, stand_in, seed, tmp_path):
    different, seen = [], set()
    for case, compiled in cases(cuda, seed, tmp_path, per_kind=22 if seed == 1 else 3):
        expected = arithmetic_of(cubin_of(by_the_host_alone(compiled)))
        seen.add(frozenset(expected.items()))
        if arithmetic_of(cubin_of(compiled())) != expected:
            different.append(case)
    assert different == [] and len(seen) > 3


@pytest.mark.gpu
@pytest.mark.nvcc
def test_the_bits_are_those_of_the_host_alone(cuda, tmp_path):
    def bits(kernel, values):
        pairs = list(itertools.product(values, repeat=2))
        rows = np.zeros((len(pairs), 8), np.float32)
        rows[:, :2] = pairs
        kernel[1, len(pairs)](rows.reshape(-1))
        assert rows[-1, 6] == np.float32(-1.1) * np.float32(-1.1)
        return rows.tobytes()

    different, seen = [], set()
    for case, compiled in cases(cuda, 0, tmp_path, per_kind=3):
        # A debug kernel raises if it divides by zero, or by what it has flushed to zero.
        values = [value for value in AWKWARD if abs(value) > 2e-38 or "debug" not in case[1]]
        expected = bits(by_the_host_alone(compiled), values)
        seen.add(expected)
        if bits(compiled(), values) != expected:
            different.append(case)
    assert different == [] and len(seen) > 1


def calling(*link, cuda=numba_cuda, **options):
    """The kernel has no arithmetic of its own."""
    f = cuda.declare_device("f", "float32(float32, float32)", abi="c")

    def kernel(a):
        a[0] = f(a[1], a[2])

    return cuda.jit(link=list(link), **options)(kernel)


def instructions(*link, **options):
    return arithmetic_of(build(calling(*link, **options)).cubin)


def test_an_option_of_a_source_holds_under_lto(cuda):
    seen = [instructions(cuda.CUSource(EVERY_OPERATION), cuda=cuda, lto=False)]
    spellings = "-fmad=false", "--ftz=true", "--prec-div=false", "-prec-sqrt=false"
    for given in *({"options": [option]} for option in spellings), {"fastmath": True}:
        source = Source.from_string(EVERY_OPERATION, **given)
        expected = instructions(source, cuda=cuda, lto=False)
        assert expected not in seen, given
        assert instructions(source, cuda=cuda, lto=True) == expected, given
        seen.append(expected)


def test_an_option_of_a_header_holds_and_the_kernels_does_not_reach_it():
    @numba_cuda.jit("float32(float32)", device=True)
    def unchanged(x):
        return x

    def names(kernel_options, **options):
        text = "template <class F> __device__ float f(F g, float x) { return g(x) * x + 3; }"
        f = numba_lto.Header.from_string(text, **options).function("f")

        def kernel(a):
            a[0] = f(unchanged, a[1])

        return {*arithmetic_of(build(numba_cuda.jit(**kernel_options)(kernel)).cubin)}

    assert names({"fastmath": True}) == {("FFMA", 0)}
    assert names({}, fastmath=True) == {("FFMA", 0x40)}
    assert names({}, options=["-fmad=false"]) == {("FMUL", 0), ("FADD", 0)}


def test_link_options_ask_the_linker_and_let_a_fast_source_be_inlined():
    fast = ["-ftz=1", "-prec-div=0", "-prec-sqrt=0"]
    plain, exact, quick = (
        Source.from_string(EVERY_OPERATION, fastmath=value) for value in (None, False, True)
    )
    assert instructions(plain, link_options=fast) != instructions(plain)
    assert instructions(exact, link_options=fast) == instructions(plain, lto=False)
    inlined = build(calling(quick, link_options=fast)).cubin
    assert arithmetic_of(inlined) == instructions(quick, lto=False)
    assert b".text.f\0" not in inlined and b".text.f\0" in build(calling(quick)).cubin


@pytest.mark.nvcc
def test_an_option_of_nvcc_holds_also_from_its_variables(monkeypatch):
    def through_nvcc(*options):
        text = EVERY_OPERATION.replace("sqrtf", "")
        return Source.from_string(text, options=[*QUICK_NVCC, *options], compiler="nvcc")

    expected = instructions(through_nvcc("--fmad", "false"), lto=False)
    assert instructions(through_nvcc("--fmad", "false")) == expected != instructions(through_nvcc())
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-fmad=false")
    assert instructions(through_nvcc()) == expected


@pytest.mark.nvcc
def test_an_option_that_an_object_records_holds(tmp_path):
    declaration = 'extern "C" __device__ float same(float x)'
    (tmp_path / "f.cu").write_text(f"{declaration};" + EVERY_OPERATION.replace("sqrtf", "same"))
    (tmp_path / "same.cu").write_text(declaration + "{ return x; }")

    def compiled(name, code, *options):
        how = ["-dc"] if name.endswith(".o") else ["-fatbin", "-rdc=true", *QUICK_NVCC]
        target = f"arch=compute_90,code={code}_90"
        nvcc.run(name.partition(".")[0] + ".cu", *how, "-gencode", target, *options, "-o", name)
        return name

    same = compiled("same.o", "lto")
    default = instructions(compiled("f.fatbin", "lto"), same)
    for option in "-ftz=true", "-prec-div=false", "-fmad=false":
        expected = instructions(compiled("f.fatbin", "sm", option), same)
        assert instructions(compiled("f.fatbin", "lto", option), same) == expected != default
    subprocess.run(["ar", "rc", "both.a", compiled("f.o", "lto", option), same], check=True)
    subprocess.run(["ld", "-r", "f.o", same, "-o", "both.o"], check=True)
    for name in "both.a", "both.o":
        assert instructions(name) == instructions(name, lto=False) == expected, name
    # The kernel does not name these, so only a failed link shows that they are needed.
    indirect = numba_cuda.CUSource(
        """extern "C" __device__ float g(float, float); extern __device__ float offset;
        extern "C" __device__ float f(float x, float y) { return g(x, y) + offset; }"""
    )
    (tmp_path / "g.cu").write_text(
        '__device__ float offset; extern "C" __device__ float g(float x, float y)'
        "{ return x * y + x; }"
    )
    found = instructions(indirect, compiled("g.fatbin", "lto", option))
    assert found == {("FMUL", 0): 1, ("FADD", 0): 2}
    with pytest.raises(numba_lto.LinkError, match="Undefined symbol 'same'"):
        instructions("f.o")


@pytest.mark.parametrize("beside", ["nothing", "ptx"])
def test_the_second_hosts_way_around_lto_reaches_the_linker(beside, device, monkeypatch):
    cuda = pytest.importorskip(PACKAGES["mlir"])
    own = importlib.import_module("numba_cuda_mlir.numba_cuda")
    monkeypatch.setattr(own.cudadrv.devices, "get_context", lambda devnum=None: device)
    options = ProgramOptions(
        arch="sm_90", relocatable_device_code=True, link_time_optimization=True
    )
    link = [cuda.LTOIR(bytes(Program(EVERY_OPERATION, "c++", options).compile("ltoir").code))]
    if beside == "ptx":
        link.append(cuda.PTXSource(b".version 8.0\n.target sm_90\n.address_size 64\n"))

    def code():
        kernel = calling(*link, cuda=cuda)
        kernel.compile(SIGNATURE)
        sections = elf.sections(cubin_of(kernel))
        return sorted(bytes(s.data) for s in sections if s.name.startswith(".text."))

    optimized = code()
    monkeypatch.setattr(own.core.config, "CUDA_DISABLE_LTO_OPT", 1)
    with host_alone():
        expected = code()
    assert code() == expected != optimized


@pytest.mark.filterwarnings("error:NVRTC")
def test_a_source_of_a_debug_kernel_gets_its_lines_and_can_ask_for_its_variables():
    text = EVERY_OPERATION.replace("y", "divisor")
    for options in [], ["-G"]:
        source = Source.from_string(text, "mine.cu", options=options)
        cubin = build(calling(source, debug=True, opt=False)).cubin
        assert b"mine.cu" in cubin and (b"divisor" in cubin) == bool(options)
