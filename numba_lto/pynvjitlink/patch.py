"""pynvjitlink's way of hooking into Numba."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..host import switch
from ..host.numba_cuda.public import Linker, linkable_code
from ..toolkit import libraries
from .api import NvJitLinker

LinkableCode = linkable_code.LinkableCode
Archive = linkable_code.Archive
Cubin = linkable_code.Cubin
CUSource = linkable_code.CUSource
Fatbin = linkable_code.Fatbin
LTOIR = linkable_code.LTOIR
Object = linkable_code.Object
PTXSource = linkable_code.PTXSource


def patch_numba_linker(*, lto: bool = False) -> None:
    """Switch numba_lto on. numba-cuda makes LTO the default of every kernel either way."""
    if lto and not libraries.can_optimize_at_link_time():
        raise libraries.needs_nvjitlink("lto=True")
    switch.enable()


class PatchedLinker(Linker):
    """Links as Linker does, but needs `cc`, lists its `options`, and completes to bytes."""

    def __init__(
        self,
        max_registers: int | None = None,
        lineinfo: bool = False,
        cc: Sequence[int] | None = None,
        lto: bool = False,
        additional_flags: Iterable[str] | None = None,
    ) -> None:
        if cc is None:
            raise RuntimeError("PatchedLinker requires CC to be specified")
        if not isinstance(cc, list | tuple):
            raise TypeError("`cc` must be a list or tuple of length 2")
        flags = list(additional_flags or ())
        super().__init__(max_registers, lineinfo, cc, lto, flags)
        implied = {f"-maxrregcount={max_registers}": max_registers, "-lineinfo": lineinfo}
        self.options = [f"-arch={self.arch}", *filter(implied.get, implied)]
        self.options += ["-lto", *flags] if lto else flags
        if libraries.can_optimize_at_link_time():  # pynvjitlink refuses bad options at once
            NvJitLinker(*(option for option in self.options if option != "-ptx"))

    def complete(self) -> bytes:
        return self._link(to_ptx=False)


def new_patched_linker(max_registers: int = 0, *args: Any, **kwargs: Any) -> PatchedLinker:
    return PatchedLinker(max_registers, *args, **kwargs)
