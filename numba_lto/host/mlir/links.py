"""Link items as numba-cuda-mlir sees them."""

import os
from collections.abc import Callable, Iterable, Mapping

from numba_cuda_mlir.linker import ResolvedLinkPlan
from numba_cuda_mlir.numba_cuda.cudadrv import linkable_code

from ...header import seams
from ...pipeline.request import Input
from ..link_items import is_settled_source
from ..numba_core import linkables
from ..source import Source, SourceText
from . import targets


def read(item: object) -> Input:
    return linkables.read(item, linkable_code.LinkableCode)


def resolve_plan(
    stock: Callable[..., ResolvedLinkPlan],
    targetoptions: Mapping[str, object],
    link_items: Iterable[object] = (),
    *args: object,
) -> ResolvedLinkPlan:
    """Show the host each item under a name by which it can decide on LTO."""
    return stock(targetoptions, [*map(_recognisable, link_items)], *args)


def _recognisable(item: object) -> object:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).lower()
    return "source.cu" if isinstance(item, Source) or seams.wrappers_among([item]) else item


def add_file(
    stock: Callable[..., None], self: object, item: object, *args: object, **named: object
) -> None:
    """Leave a kernel's items to the pipeline, and give the host those of ``cuda.compile``."""
    if targets.is_in_front_end():
        return
    if is_settled_source(item):
        with targets.TOOLKIT.stock_errors():
            source = read(item)
        item = linkable_code.CUSource(SourceText.of(source), source.name)
    stock(self, os.fspath(item) if isinstance(item, os.PathLike) else item, *args, **named)
