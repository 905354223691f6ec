"""From a dispatcher and a signature to a frozen BuildRequest, and on to a cubin."""

import dataclasses
import re
import warnings
from dataclasses import dataclass
from typing import Any

from numba.cuda.core import config
from numba.cuda.core.caching import NullCache
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv.error import NvvmWarning
from numba.cuda.dispatcher import _Kernel
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from .. import activity
from ..binaries.model import Arch
from ..cache import layers
from ..concurrency import with_helpers
from ..pipeline import source_options
from ..pipeline.build import Built, build
from ..pipeline.kernel_code import compile_kernel
from ..pipeline.request import BuildRequest, Options
from ..toolchain import libraries
from . import frontend, links, prefetch, source_tier, targets
from .decorators import link_list
from .frontend import Lowered
from .stock_errors import also_as_stock

_NRT_CALL = re.compile(rf"\.extern\s+\.func\b[^;]*\b({'|'.join(_Kernel.NRT_functions)})\b".encode())


@dataclass
class BuiltKernel:
    options: dict[str, Any]
    lowered: Lowered
    link_items: list[Any]
    """The user's, in the order of their callbacks."""
    request: BuildRequest
    built: Built
    report: activity.KernelReport


def bare_request(name: str, options: dict[str, Any], arch: Arch) -> BuildRequest:
    settled = Options(
        lto=bool(options["lto"]),
        debug=bool(options["debug"]),
        lineinfo=bool(options["lineinfo"]),
        fastmath=bool(options["fastmath"]),
        optimize=bool(options["opt"]),
        max_registers=options["max_registers"] or None,
        link_options=source_options.words(options["link_options"], f"link_options of {name}"),
    )
    return BuildRequest(name, targets.target(arch), settled, targets.environment())


def build_kernel(
    dispatcher: Any, argtypes: tuple[Any, ...], arch: Arch, *, may_wait: bool, look_ahead: bool
) -> BuiltKernel:
    options = frontend.kernel_options(dispatcher)
    name = source_tier.kernel_name(dispatcher)
    title = f"{name}({', '.join(map(str, argtypes))}) for {arch}"
    with also_as_stock(), activity.kernel(title, (dispatcher, argtypes)) as report, with_helpers():
        cache = source_tier.strict_view(dispatcher, layers.current())
        request = bare_request(name, options, arch)

        def run_front_end() -> Lowered:
            prefetch.start(options["link"], request, cache)
            if look_ahead:
                prefetch.look_ahead(dispatcher, cache, lambda other: _expected(other, arch))
            result = frontend.lower(options, argtypes, arch.capability)
            if source_tier.is_bundled(name, cache):
                result.ir = source_tier.as_imported(result.ir)
            if result.calls_nrt and getattr(config, "CUDA_ENABLE_NRT", False):
                # Most declared calls are optimised away, and NRT would swell the cubin tenfold.
                probe = compile_kernel(dataclasses.replace(request, ir=result.ir), cache, lto=False)
                result.calls_nrt = any(_NRT_CALL.search(image.data) for image in probe.images)
            return result

        wanted = type(dispatcher._cache) is not NullCache
        lowered = source_tier.lowered(
            dispatcher, argtypes, arch, cache, run_front_end, wanted=wanted, may_wait=may_wait
        )
        options["link"] = link_list(dispatcher.targetoptions.get("link"))  # lowering may add to it
        found_by_lowering = [item for extern in lowered.externs for item in extern.links]
        found_by_lowering += lowered.other_links
        items = [*options["link"], *found_by_lowering]
        request = dataclasses.replace(request, ir=lowered.ir, inputs=_inputs(items, lowered))
        built = run(request, cache)
    link_items = [*found_by_lowering, *options["link"]]
    return BuiltKernel(options, lowered, link_items, request, built, report)


def _expected(dispatcher: Any, arch: Arch) -> tuple[list[Any], BuildRequest]:
    options = frontend.kernel_options(dispatcher)
    return options["link"], bare_request(source_tier.kernel_name(dispatcher), options, arch)


def _inputs(items: list[Any], lowered: Lowered) -> tuple[Any, ...]:
    wants_nrt = lowered.calls_nrt or any(getattr(item, "nrt", False) for item in items)
    if wants_nrt and getattr(config, "CUDA_ENABLE_NRT", False):
        items = [*items, NRT_LIBRARY]
    once = {item if isinstance(item, str) else id(item): item for item in items}
    return (
        *map(links.read, once.values()),
        *(links.builtin_source(name, text) for name, text in lowered.shims),
        *([links.reshape_functions()] if lowered.calls_reshape else []),
        *([links.cudadevrt()] if lowered.cooperative else []),
    )


def run(request: BuildRequest, cache: layers.Cache, *, to_ptx: bool = False) -> Built:
    if libraries.backend().library is None:
        devices.get_context()  # the driver's linker needs one
    built = build(request, cache, to_ptx=to_ptx)
    if built.kernel_log:
        warnings.warn(built.kernel_log, NvvmWarning, stacklevel=2)
    return built
