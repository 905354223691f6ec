"""A program with a kernel for each thing that must travel to another process, on either host.

Every kernel multiplies by the variable FACTOR. The tests copy it to a folder and run it there.
"""

import collections
import copy
import dataclasses
import enum
import functools
import operator
import os
import types as python_types
from importlib.metadata import version

import numpy as np

import numba_lto

numba_lto.enable()
IS_MLIR = os.environ["HOST"] == "mlir"
if IS_MLIR:
    from numba_cuda_mlir import cuda, extending, types
    from numba_cuda_mlir._mlir.dialects import arith

    typing = {"typing_registry": extending.typing_registry}
    both = typing | {"lowering_registry": extending.lowering_registry}
else:
    from numba import cuda, njit
    from numba.cuda import extending, types

    typing = both = {}

FACTOR = np.float32(os.environ["FACTOR"])
TABLE = np.array([0, FACTOR], np.float32)
KERNELS = {}
settings = python_types.ModuleType("settings")
settings.factor = float(FACTOR)  # numba-cuda-mlir 0.5 cannot read a NumPy scalar from a module
Pair = collections.namedtuple("Pair", "unit factor")
PAIR = Pair(np.float32(1), FACTOR)


class Place(enum.IntEnum):
    INPUT = 1
    SOURCE = 1


@dataclasses.dataclass(frozen=True)
class Choice:
    factor: float

    @property
    def doubled(self):
        return self.factor * 2


CHOICE = Choice(FACTOR)


def never(*arguments):
    raise SystemExit("this must not run in a builder")


def kernel(function=None, **options):
    if function is None:
        return functools.partial(kernel, **options)
    return KERNELS.setdefault(function.__name__, cuda.jit(function, **options))


@cuda.jit(device=True)
def scale(x, times=1):
    return x * FACTOR if times else x


@cuda.jit("float32(float32)", device=True)
def scale_as_declared(x):
    return scale(x)


@kernel
def first(a):
    a[0] = a[1] * FACTOR


@kernel
def device_function(a):
    a[0] = scale(a[1])


@kernel
def fixed_signature(a):
    a[0] = scale_as_declared(np.float64(a[1]))


def factory(factor):
    inner = cuda.jit(device=True)(lambda x: x * factor)

    @kernel
    def from_a_factory(a):
        a[0] = inner(a[1])


factory(FACTOR)


@kernel
def module_enum_and_tuple(a):
    a[0] = a[Place.SOURCE.value] * np.float32(settings.factor)
    a[2] = a[3] * PAIR.factor


@kernel(lineinfo=True)
def table_and_lines(a):
    a[0] = a[1] * FACTOR
    a[2] = TABLE[cuda.threadIdx.x]


TEXT = 'extern "C" __device__ float f(float x) { return x * K; }'
f = cuda.declare_device(
    "f",
    "float32(float32)",
    abi="c",
    link=numba_lto.Source.from_string(TEXT, defines={"K": 1}, setup_callback=never),
)
g = cuda.declare_device("g", "float32(float32)", abi="c")


@kernel
def declaration(a):
    a[0] = f(a[1]) * FACTOR


@kernel(link=["g.cu"])
def linked_file(a):
    a[0] = g(a[1]) * FACTOR


@extending.intrinsic
def product(typing_context, x, y):
    def lower(context, builder, signature, args):
        return builder.fmul(*args)

    def lower_to_mlir(builder, target, args, kwargs):
        builder.store_var(target, arith.mulf(*map(builder.load_var, args)))

    return x(x, y), lower_to_mlir if IS_MLIR else lower


def overloaded(x):
    return never(os.environ)


@extending.overload(overloaded, **typing)
def _(x):
    factor = np.float32(CHOICE.doubled / 2)
    return lambda x: x * factor


@extending.register_jitable(**typing, inline="never")
def jitable(x):
    return x * FACTOR


@extending.overload_method(types.Array, "scaled", **typing)
def _(a):
    return lambda a: a[1] * FACTOR


@extending.overload_attribute(types.Array, "scaled_second", **both)
def _(a):
    return lambda a: a[1] * FACTOR


@kernel
def overload(a):
    a[0] = overloaded(a[1])


@kernel
def register_jitable(a):
    a[0] = jitable(a[1])


@kernel
def intrinsic(a):
    a[0] = product(a[1], FACTOR)


@kernel
def overload_method(a):
    a[0] = a.scaled()


@kernel
def overload_attribute(a):
    a[0] = a.scaled_second


HEADER = numba_lto.Header.from_string(
    "struct Box { float x; }; __device__ Box operator*(Box b, float y) { return {b.x * y}; }",
    setup_callback=never,
)
Box = HEADER.type("Box")


@kernel
def header(a):
    box = numba_lto.shared(Box)
    box.x = a[1]
    a[0] = (copy.copy(box) * np.float32(FACTOR)).x


if IS_MLIR and version("numba-cuda-mlir") in ("0.5.2", "0.5.3"):
    del KERNELS["header"]  # Header needs a later release

if not IS_MLIR:
    on_the_cpu = njit(lambda x: x * FACTOR)

    class Gain:
        pass

    class GainType(types.Type):
        def __init__(self):
            super().__init__(name="Gain")

    extending.register_model(GainType)(extending.core_models.OpaqueModel)
    extending.type_callable(Gain)(lambda context: lambda: GainType())
    extending.lower_builtin(Gain)(lambda context, *_: context.get_dummy_value())

    @extending.overload(operator.matmul)
    def _(gain, x):
        if isinstance(gain, GainType):
            return lambda gain, x: x * FACTOR

    @kernel
    def cpu_function(a):
        a[0] = on_the_cpu(a[1])

    @kernel
    def custom_type(a):
        a[0] = Gain() @ a[1]
