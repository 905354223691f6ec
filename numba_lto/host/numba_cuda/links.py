"""Turn what users put in ``link=``, and what Numba adds, into the pipeline's inputs."""

import os
import re
import sys
from collections.abc import Collection

from numba.cuda import dispatcher
from numba.cuda.cudadrv.linkable_code import LinkableCode
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from ...binaries.model import Kind
from ...pipeline import inputs
from ...pipeline.request import Input
from ..numba_core import linkables

_SHIM_MODULES = ("cuda_fp16", "cuda_bf16", "cuda_fp8")


def read(item: object) -> Input:
    return linkables.read(item, LinkableCode, builtin=item is NRT_LIBRARY)


def builtin_source(name: str, text: str) -> Input:
    return linkables.from_data(text, Kind.SOURCE, name, builtin=True)


def reshape_functions() -> Input:
    path = os.path.join(os.path.dirname(dispatcher.__file__), "reshape_funcs.cu")
    return inputs.from_file(path, builtin=True)


def shim_part(item: LinkableCode, called: Collection[str]) -> tuple[str, str] | None:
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
