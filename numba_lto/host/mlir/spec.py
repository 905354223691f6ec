"""A numba-cuda-mlir kernel as it is read from its dispatcher."""

import contextvars
from collections.abc import Mapping
from dataclasses import dataclass

from numba_cuda_mlir.descriptor import MLIRDispatcher

from ...binaries.model import Arch
from ...errors import SettingError
from ...kernels.protocol import ArgTypes, KernelSpec
from ...kernels.source_tier import kernel_name
from ...pipeline.request import Options
from ..link_items import link_list
from . import targets
from .decorators import CHIP

at_launch: contextvars.ContextVar[tuple[MLIRDispatcher, Mapping[str, object]] | None] = (
    contextvars.ContextVar("at_launch", default=None)
)
"""A kernel, and its options with what the host adds for this launch."""


@dataclass(frozen=True)
class Spec(KernelSpec):
    dispatcher: MLIRDispatcher
    options: Mapping[str, object]


def describe(dispatcher: MLIRDispatcher, argtypes: ArgTypes, arch: Arch) -> Spec:
    launch = at_launch.get()
    given = launch[1] if launch and launch[0] is dispatcher else dispatcher.targetoptions
    # As on a GPU, a chip= that is older gives only the code, and the GPU's own gives the link too.
    chip = Arch.parse(getattr(dispatcher, CHIP, None) or "")
    if chip and (chip.suffix, arch.suffix) == ("a", "f"):
        raise SettingError(
            f"{kernel_name(dispatcher)} has chip={str(chip)!r}, whose code does not run on the "
            f"whole family {arch}. Remove chip=, or build for {chip}."
        )
    if chip and chip.number == arch.number:
        arch = chip
    items = tuple(link_list(given.get("link")))
    options = {**given, "link": [*items], "chip": str(chip if chip and chip < arch else arch)}
    for_tools = Options(
        debug=bool(options.get("debug")),
        debug_sources=bool(options.get("debug")),
        lineinfo=bool(options.get("lineinfo")),
        # NVVM runs again only below sm_100, where the host gives it this level and no fast maths.
        nvvm_level=given.get("opt_level", 2),  # type: ignore[arg-type]
        max_registers=given.get("max_registers") or None,  # type: ignore[arg-type]
    )
    request = targets.TOOLKIT.bare_request(kernel_name(dispatcher), arch, for_tools)
    return Spec(dispatcher, argtypes, items, request, options)
