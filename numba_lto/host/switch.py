"""The switch: the variable, ``enable`` and ``disable``."""

from .. import settings
from . import hosts
from .activation import SWITCH


def why_off() -> str:
    if SWITCH.variable:
        return f"numba_lto is off ({settings.SWITCH}={SWITCH.variable}). Call numba_lto.enable()."
    return f"numba_lto is off. Set {settings.SWITCH}=1, or call numba_lto.enable()."


def is_enabled() -> bool:
    """Return whether kernels are compiled by numba_lto.

    Example::

        assert numba_lto.is_enabled(), "set NUMBA_CUDA_ENABLE_PYNVJITLINK=1"
    """
    SWITCH.read_variable()
    return any([activation.is_enabled() for activation in hosts.activations()] or [SWITCH.is_on])


def enable() -> None:
    """Compile kernels with numba_lto from now on, as ``NUMBA_CUDA_ENABLE_PYNVJITLINK=1`` does.

    Example::

        numba_lto.enable()
        kernel[blocks, threads](x)
    """
    SWITCH.turn(True)
    is_enabled()


def disable() -> None:
    """Hand compiling back to numba-cuda or numba-cuda-mlir. Compiled kernels keep working.

    Example::

        numba_lto.disable()
        other_kernel[blocks, threads](x)
    """
    SWITCH.turn(False)
    is_enabled()
