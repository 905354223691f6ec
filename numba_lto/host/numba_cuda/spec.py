"""A numba-cuda kernel as it is read from its dispatcher."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numba.cuda import types
from numba.cuda.dispatcher import CUDADispatcher, _Kernel

from ...binaries.model import Arch
from ...cxx import source_options
from ...kernels.protocol import ArgTypes, KernelSpec
from ...kernels.source_tier import kernel_name
from ...pipeline.request import Options
from ..link_items import link_list
from . import targets
from .decorators import options_as_asked

_KERNEL_PARAMETERS = inspect.signature(_Kernel.__init__)


class Export(NamedTuple):
    """The arguments of ``cuda.compile`` that ``cuda.jit`` lacks."""

    is_device: bool
    abi: str
    abi_info: tuple[tuple[str, object], ...]
    return_type: types.Type | None
    to_ltoir: bool


class JitOptions(NamedTuple):
    """The arguments of ``cuda.jit``, as they were given: Numba mangles them into symbols."""

    py_func: Callable[..., None]
    debug: bool
    lineinfo: bool
    forceinline: bool
    fastmath: bool
    opt: bool
    lto: bool
    max_registers: int | None
    launch_bounds: int | tuple[int, ...] | None
    shared_memory_carveout: int | str | None
    extensions: Sequence[object] | None
    export: Export | None = None
    """Set if the code goes to the caller of ``cuda.compile``, and not to a link."""

    @property
    def for_nvvm(self) -> dict[str, object]:
        debug = {"g": None} if self.debug else {}
        lto = {"gen-lto": None} if self.export and self.export.to_ltoir else {}
        return {"fastmath": self.fastmath, "opt": 3 if self.opt else 0, **debug, **lto}


@dataclass(frozen=True)
class Spec(KernelSpec):
    dispatcher: CUDADispatcher
    options: JitOptions

    @property
    def is_kernel(self) -> bool:
        return self.options.export is None


def describe(dispatcher: CUDADispatcher, argtypes: ArgTypes, arch: Arch) -> Spec:
    """Apply numba-cuda's defaults, and raise its errors for bad options."""
    name, given = kernel_name(dispatcher), options_as_asked(dispatcher)
    link_options = given.pop("link_options", ())
    export = given.pop("export", None)
    bound = _KERNEL_PARAMETERS.bind(None, dispatcher.py_func, (), **given)
    bound.apply_defaults()
    if bound.arguments["device"]:
        raise RuntimeError("Cannot compile a device function as a kernel")
    bound.arguments["export"] = export
    options = JitOptions(*(bound.arguments[field] for field in JitOptions._fields))
    for_tools = Options(
        lto=bool(options.lto),
        debug=bool(options.debug),
        lineinfo=bool(options.lineinfo),
        fastmath=bool(options.fastmath),
        nvvm_level=3 if options.opt else 0,
        max_registers=options.max_registers or None,
        link_options=source_options.words(link_options, f"link_options of {name}"),
    )
    request = targets.TOOLKIT.bare_request(name, arch, for_tools)
    links = tuple(link_list(bound.arguments["link"]))
    return Spec(dispatcher, argtypes, links, request, options)
