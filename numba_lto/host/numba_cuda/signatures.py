"""Signatures as users give them, and compiling one on a chosen device."""

from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.cudadrv import devices
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.np import numpy_support

from ...kernels.protocol import ArgTypes
from ..numba_core.type_text import TypeText

TYPES = TypeText(types, sigutils, numpy_support)


def argument_types(kernel: CUDADispatcher, signature: object) -> ArgTypes:
    return TYPES.argument_types(kernel, signature, kernel.typeof_pyval)


def current_device() -> int:
    return int(devices.get_context().device.id)


def compile_on(device: int, kernel: CUDADispatcher, argtypes: ArgTypes) -> None:
    devices.get_context(device)  # a new thread would otherwise get device 0
    kernel.compile(argtypes)
