"""An @overload, an @intrinsic and a register_jitable, for either host."""

import functools
import math
import os

IS_MLIR = os.environ.get("HOST") == "mlir"
if IS_MLIR:
    from numba_cuda_mlir import cuda, extending, types
    from numba_cuda_mlir._mlir.dialects import math as math_dialect

    registry = {"typing_registry": extending.typing_registry}
    overload = functools.partial(extending.overload, **registry)
    register_jitable = functools.partial(extending.register_jitable, **registry)
else:
    from numba import cuda
    from numba.cuda import extending, types
    from numba.cuda.extending import overload, register_jitable

__all__ = ["cuda", "fma", "length", "periodic"]


@register_jitable
def periodic(x, box):
    return x - box * math.floor(x / box)


def length(x, y, z):
    raise NotImplementedError("only for kernels")


@overload(length)
def _length(x, y, z):
    if x == types.float32:  # scaled, since the squares can overflow

        def scaled(x, y, z):
            scale = abs(x) + abs(y) + abs(z) + 1
            return scale * math.sqrt((x / scale) ** 2 + (y / scale) ** 2 + (z / scale) ** 2)

        return scaled
    if x == types.float64:
        return lambda x, y, z: math.sqrt(x * x + y * y + z * z)


if IS_MLIR:

    @extending.intrinsic
    def fma(typing_context, a, b, c):
        def lower(builder, target, args, kwargs):
            builder.store_var(target, math_dialect.fma(*map(builder.load_var, args)))

        return c(c, c, c), lower

else:

    @extending.intrinsic
    def fma(typing_context, a, b, c):
        def lower(context, builder, signature, args):
            return builder.fma(*args)

        return c(c, c, c), lower
