"""One call of one C++ function, on either host."""

import importlib

import pytest

import numba_lto

both_hosts = pytest.mark.parametrize("host", ["numba.cuda", "numba_cuda_mlir.cuda"])
HELPERS = """
#ifndef HELPERS
#define HELPERS
template <class T> __device__ T as();
template <class T> __device__ T sink;
template <class T> __device__ void read(const T&) {}
#define READ(T) inline __device__ void read(T x) { *(volatile T*)&sink<T> = x; }
READ(short) READ(int) READ(long) READ(float) READ(double)
#endif
"""


def cuda_of(host):
    return pytest.importorskip(host)


def types_of(host):
    """The host's types by name, with `P` for `CPointer`."""
    is_mlir = "mlir" in cuda_of(host).__name__
    types = importlib.import_module("numba_cuda_mlir.types" if is_mlir else "numba.cuda.types")
    return {**vars(types), "P": types.CPointer, **({"bfloat16": types.bf16} if is_mlir else {})}


def definition(prototype, name="g"):
    """A function that reads each of its scalars."""
    result, parameters = prototype.removesuffix(")").split(" g(")
    kinds = {f"p{index}": kind for index, kind in enumerate(parameters.split(", "))}
    listed = ", ".join(f"decltype(as<{kind}>()) {each}" for each, kind in kinds.items())
    body = "".join(f"read({each}); " for each in kinds) + "return {};" * (result != "void")
    return f'{HELPERS}extern "C" __device__ {result} {name}({listed}) {{ {body} }}\n'


def refusal(host, signature, link, abi="c", name="g", arch="sm_90", **options):
    """Why the call is refused, or None if it links."""
    cuda, signature = cuda_of(host), eval(signature, types_of(host))
    scope = {"g": cuda.declare_device(name, signature, link=link, abi=abi)}
    names = ", ".join(f"a{index}" for index in range(len(signature.args)))
    exec(f"def kernel({names}): g({names})", scope)
    try:
        numba_lto.build(cuda.jit(**options)(scope["kernel"]), signature.args, arch)
    except numba_lto.PrototypeError as error:
        return str(error)
    return None


def faults(host, cases, link, arch="sm_90"):
    """The cases with another outcome than their last item, which is None or a part of the error."""
    found = []
    for number, (signature, abi, prototype, problem) in enumerate(cases):
        why = refusal(host, signature, link, abi, f"g{number}", arch)
        if (why is None) != (problem is None) or (why and problem not in why):
            found.append(f"{signature} for {prototype}: {why or 'it links'}")
    return found


def library(cases):
    return "".join(definition(case[2], f"g{number}") for number, case in enumerate(cases))
