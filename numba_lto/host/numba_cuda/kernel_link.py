"""The link of a kernel: all that numba-cuda would add to it, and the second try."""

import dataclasses
import warnings

from numba.cuda.core import config
from numba.cuda.cudadrv.error import NvvmWarning
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from ...binaries.model import Kind
from ...cache.layers import Cache
from ...errors import LinkError
from ...pipeline.build import Built, build
from ...pipeline.request import BuildRequest
from . import links, targets
from .declarations import with_numba_debug_flag
from .lowering import Lowered
from .spec import Spec


def complete(spec: Spec, lowered: Lowered) -> BuildRequest:
    items = [*lowered.own_links, *lowered.found_links]
    wants_nrt = lowered.calls_nrt or any(getattr(item, "nrt", False) for item in items)
    if wants_nrt and getattr(config, "CUDA_ENABLE_NRT", False):
        items.append(NRT_LIBRARY)
    once = {item if isinstance(item, str) else id(item): item for item in items}
    inputs = (
        *map(links.read, once.values()),
        *(links.builtin_source(name, text) for name, text in lowered.shims),
        *([links.reshape_functions()] if lowered.calls_reshape else []),
    )
    return dataclasses.replace(
        spec.request, ir=lowered.ir, inputs=inputs, cooperative=lowered.cooperative
    )


def link(request: BuildRequest, cache: Cache, *, to_ptx: bool = False) -> Built:
    targets.TOOLKIT.prepare_to_link()
    try:
        built = build(request, cache, to_ptx=to_ptx)
    except LinkError as error:
        from ...pipeline.link.diagnosis import DEBUG_FLAG_CONFLICT

        if DEBUG_FLAG_CONFLICT not in error.log or not request.options.lto:
            raise
        built = build(_for_ltoir_from_numba(request), cache, to_ptx=to_ptx)
    if built.kernel_log:
        warnings.warn(built.kernel_log, NvvmWarning, stacklevel=2)
    return built


def _for_ltoir_from_numba(request: BuildRequest) -> BuildRequest:
    """LTO-IR from ``cuda.compile(lineinfo=True)`` can be merged with Numba's, but not with C++."""
    assert request.ir
    if all(item.kind is not Kind.SOURCE for item in request.inputs):
        modules = tuple(map(with_numba_debug_flag, request.ir.modules))
        return dataclasses.replace(request, ir=dataclasses.replace(request.ir, modules=modules))
    warnings.warn(
        f"{request.name} is linked without LTO, because nvJitLink cannot merge C++ with LTO-IR "
        "from cuda.compile(lineinfo=True). Drop lineinfo there, or pass lto=False to silence this.",
        stacklevel=3,
    )
    return dataclasses.replace(request, options=dataclasses.replace(request.options, lto=False))
