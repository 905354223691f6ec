"""Make numba_lto's errors catchable as what numba-cuda raises in their place."""

import functools

from numba.cuda import cudadrv

from ..numba_core.stock_errors import also_as

also_as_stock = functools.partial(also_as, cudadrv)
