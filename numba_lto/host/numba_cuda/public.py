"""The public classes that build on numba-cuda's. They import under the simulator too."""

from typing import TYPE_CHECKING

from numba.cuda.cudadrv import linkable_code as linkable_code

from .activation import ACTIVATION

if TYPE_CHECKING or ACTIVATION.obstacle() is None:
    from .linker import Linker as Linker
else:

    class Linker:
        def __init__(self, *args: object, **kwargs: object) -> None:
            ACTIVATION.require_support("numba_lto.Linker")
