"""One call of one C++ function, on either host."""

import importlib

import pytest

import numba_lto

both_hosts = pytest.mark.parametrize("host", ["numba.cuda", "numba_cuda_mlir.cuda"])


def cuda_of(host):
    return pytest.importorskip(host)


def types_of(host):
    """The host's types by name, with `P` for `CPointer`."""
    is_mlir = "mlir" in cuda_of(host).__name__
    types = importlib.import_module("numba_cuda_mlir.types" if is_mlir else "numba.cuda.types")
    return {**vars(types), "P": types.CPointer, **({"bfloat16": types.bf16} if is_mlir else {})}


def definition(prototype, name="g"):
    body = "" if prototype.startswith("void ") else "return {};"
    return f'extern "C" __device__ {prototype.replace(" g(", f" {name}(")} {{ {body} }}\n'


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
