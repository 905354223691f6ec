"""Link items as numba-cuda-mlir sees them."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping

from numba_cuda_mlir.linker import ResolvedLinkPlan
from numba_cuda_mlir.numba_cuda import cudadrv
from numba_cuda_mlir.numba_cuda.cudadrv import linkable_code

from ...pipeline.request import Input
from ..link_items import is_settled_source
from ..numba_core import linkables, stock_errors, toolkit
from ..source import Source, SourceText
from . import targets

also_as_stock = functools.partial(stock_errors.also_as, cudadrv)
compile_with_nvrtc = toolkit.nvrtc_hook(targets.TOOLKIT, also_as_stock)


def read(item: object) -> Input:
    return linkables.read(item, linkable_code.LinkableCode)


def resolve_plan(
    stock: Callable[..., ResolvedLinkPlan],
    targetoptions: Mapping[str, object],
    link_items: Iterable[object] = (),
    *args: object,
) -> ResolvedLinkPlan:
    """The host decides on LTO by the names of files and of classes."""
    return stock(targetoptions, [*map(_recognisable, link_items)], *args)


def _recognisable(item: object) -> object:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item).lower()
    return "source.cu" if isinstance(item, Source) else item


def add_file(
    stock: Callable[..., None], self: object, item: object, *args: object, **named: object
) -> None:
    """A kernel's items go to the pipeline. Others, as for ``cuda.compile``, stay with the host."""
    if targets.is_in_front_end():
        return
    if is_settled_source(item):
        with also_as_stock():
            source = read(item)
        item = linkable_code.CUSource(SourceText.of(source), source.name)
    stock(self, os.fspath(item) if isinstance(item, os.PathLike) else item, *args, **named)
