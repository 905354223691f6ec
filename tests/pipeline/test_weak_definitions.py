"""A strong definition beats a weak one, whatever the kinds of the two inputs."""

import struct

import pytest
from prototype_calls import both_hosts, cuda_of
from prototype_pairs import prebuilt
from support import build, multiplies_by, weak_source

from numba_lto.toolkit import libraries

# Only one of these is left in the machine code.
STRONG, WEAK = 0x600DC0DE, 0x1BADC0DE
HOOK = 'extern "C" __device__ {} int hook(int x) {{ return x + {}; }}\n'
CALLER = 'extern "C" __device__ int caller(int x) { return hook(x); }\n'


def as_input(cuda, text, kind):
    if kind == "source":
        return cuda.CUSource(text)
    holder = {"PTX": cuda.PTXSource, "cubin": cuda.Cubin, "LTOIR": cuda.LTOIR}[kind]
    return holder(prebuilt(text, kind, "sm_90").data)


def winners(cuda, name, links):
    called = cuda.declare_device(name, "int32(int32)", abi="c")

    def kernel(a):
        a[0] = called(a[1])

    cubin = build(cuda.jit(link=links)(kernel), "void(int32[::1])").cubin
    return [number for number in (STRONG, WEAK) if struct.pack("<I", number) in cubin]


@both_hosts
@pytest.mark.parametrize(
    ("attribute", "name"),
    [
        ("__attribute__((weak))", "hook"),
        ("__attribute__((weak))", "caller"),
        ("__attribute__((used)) inline", "hook"),
    ],
)
def test_a_strong_function_wins(host, attribute, name):
    if "weak" in attribute and libraries.nvrtc_version() < (13, 5):
        pytest.skip("this NVRTC may ignore the attribute")
    cuda = cuda_of(host)
    for kinds in ("source", "PTX"), ("LTOIR", "cubin"), ("PTX", "LTOIR"), ("LTOIR", "source"):
        weak = as_input(cuda, HOOK.format(attribute, WEAK) + CALLER, kinds[0])
        strong = as_input(cuda, HOOK.format("", STRONG), kinds[1])
        assert winners(cuda, name, [weak, strong]) == [STRONG], kinds


@pytest.mark.parametrize("name", ["f.o", "f.a", "lto.a"])
def test_a_strong_function_in_a_container_wins(binaries, name):
    cuda = cuda_of("numba.cuda")
    f = cuda.declare_device("f", "float32(float32)")

    @cuda.jit(link=[cuda.CUSource(weak_source(7)), binaries[name]])
    def kernel(a):
        a[0] = f(a[1])

    cubin = build(kernel).cubin
    assert multiplies_by(cubin, 111) and not multiplies_by(cubin, 7)
