"""Turn what users put in ``link=``, and what Numba adds, into the pipeline's inputs."""

import os
import re
import sys
import weakref
from collections.abc import Collection
from typing import Any

from numba.cuda import dispatcher
from numba.cuda.cudadrv.linkable_code import LinkableCode
from numba.cuda.cudadrv.mappings import FILE_EXTENSION_MAP
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from ..binaries.model import Kind
from ..errors import InputError, ToolchainError, _InputTypeError
from ..pipeline import inputs
from ..pipeline.request import Input
from ..toolchain import libraries, remedies
from . import targets
from .source import Source

_KINDS = {"cu": Kind.SOURCE, "ltoir": Kind.LTOIR} | {
    stock_kind: inputs.EXTENSIONS[f".{extension}"]
    for extension, stock_kind in FILE_EXTENSION_MAP.items()
}
_SHIM_MODULES = ("cuda_fp16", "cuda_bf16", "cuda_fp8")
# Kernels keep their inputs for later inspection, and should not each keep a copy.
_in_use: weakref.WeakValueDictionary[object, Input] = weakref.WeakValueDictionary()


def kind_of(stock_kind: Any, name: str) -> Kind:
    if stock_kind not in _KINDS:
        raise InputError(f"Don't know how to link {name}, whose kind is {stock_kind}.")
    return _KINDS[stock_kind]


def from_data(data: Any, kind: Kind, name: str, *, builtin: bool = False) -> Input:
    # numba-cuda takes a string for a path, except as CUDA C++.
    is_text = kind is Kind.SOURCE or (
        kind is Kind.PTX and re.search(r"\n|\.version\s|^$", str(data)[:4096])
    )
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not is_text):
        return inputs.from_file(os.fspath(data), kind)
    return inputs.from_bytes(inputs.as_bytes(data, name), kind, name, builtin=builtin)


def read(item: Any) -> Input:
    if isinstance(item, str | os.PathLike):
        found = inputs.from_file(os.fsdecode(item))
    elif isinstance(item, Source):
        found = item._read()
    elif isinstance(item, LinkableCode) and hasattr(item, "kind"):
        name = os.fspath(item.name)
        found = from_data(item.data, kind_of(item.kind, name), name, builtin=item is NRT_LIBRARY)
    else:
        raise _InputTypeError(
            f"Expected path to file or a LinkableCode object, and got {type(item).__name__}. "
            "Wrap code in memory in cuda.CUSource, cuda.PTXSource, cuda.Cubin or the like."
        )
    return _shared(found)


def _shared(found: Input) -> Input:
    key = found.digest, found.name, found.kind, found.path, found.options, found.builtin
    return _in_use.setdefault(key, found)


def builtin_source(name: str, text: str) -> Input:
    return from_data(text, Kind.SOURCE, name, builtin=True)


def reshape_functions() -> Input:
    path = os.path.join(os.path.dirname(dispatcher.__file__), "reshape_funcs.cu")
    return inputs.from_file(path, builtin=True)


def cudadevrt() -> Input:
    path = targets.cudadevrt_path()
    if not os.path.isabs(path) or not os.path.isfile(path):
        major, beside = libraries.nvrtc_version().major, libraries.find("nvrtc").path
        command = remedies.install_command("cudadevrt", major, beside, ">=12.9")
        raise ToolchainError(
            f"Cooperative groups need {os.path.basename(path)}, which was not found. "
            f"To install it: {command}"
        )
    return _shared(inputs.from_file(path, builtin=True))


def shim_part(item: Any, called: Collection[str]) -> tuple[str, str] | None:
    """If `item` is one of Numba's shims, return a name and the part of it that is `called`.

    A shim holds every function that any kernel of this process has used so far, in that order.
    """
    for name in _SHIM_MODULES:
        module = sys.modules.get(f"numba.cuda._internal.{name}")
        if module and item is module.shim_obj:
            head, *functions = re.split(r'(?=extern "C" __device__)', item.data)
            wanted = {
                function.strip()
                for function in functions
                if any(word in called for word in re.findall(r"\w+", function.partition("(")[0]))
            }
            return f"{name}_shim.cu", "\n".join([head.strip(), *sorted(wanted), ""])
    return None
