"""The public classes that build on numba-cuda's. They import under the simulator too."""

from typing import TYPE_CHECKING

from numba.cuda.cudadrv import linkable_code

from ...toolkit import libraries
from .. import switch
from .activation import ACTIVATION

if TYPE_CHECKING or ACTIVATION.obstacle() is None:
    from .linker import Linker as Linker
else:

    class Linker:
        def __init__(self, *args: object, **kwargs: object) -> None:
            ACTIVATION.require_support("numba_lto.Linker")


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
