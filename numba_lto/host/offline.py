"""``numba_lto.build``: the whole pipeline, with no GPU."""

from typing import Any

from ..errors import SettingError, ToolchainError
from ..pipeline.request import Artifact
from . import switch


def argument_types(kernel: Any, signature: Any) -> tuple[Any, ...]:
    """Take a signature in any of Numba's forms, or example arguments."""
    from numba.cuda import types
    from numba.cuda.core import sigutils
    from numba.cuda.dispatcher import CUDADispatcher

    if not isinstance(kernel, CUDADispatcher):
        raise SettingError(f"{kernel!r} is not a kernel. Decorate it with @cuda.jit.")
    name = kernel.py_func.__qualname__
    if kernel.targetoptions.get("device"):
        raise SettingError(f"{name} is a device function. Build a kernel that calls it.")
    try:
        if isinstance(signature, tuple | list):
            return tuple(
                a if isinstance(a, types.Type) else kernel.typeof_pyval(a) for a in signature
            )
        argtypes, return_type = sigutils.normalize_signature(signature)
    except Exception as error:
        raise SettingError(
            f"{signature!r} is not a signature for {name}: {error}. Give one such as "
            '"void(float32[::1], int64)", or a tuple of types or of example arguments.'
        ) from None
    if return_type not in (None, types.void):
        raise SettingError(f"The signature {signature!r} of the kernel {name} must return void.")
    return tuple(argtypes)


def build(kernel: Any, signature: Any, arch: str | tuple[int, int] | None = None) -> Artifact:
    """Build a ``@cuda.jit`` kernel, and return its ``cubin``, ``entry_name`` and ``log``.

    `arch` is such as "sm_90", and defaults to the current GPU's.
    """
    if misfit := switch.misfit():
        raise ToolchainError(f"numba_lto.build cannot run: {misfit}")
    from . import dispatch, requests, targets

    argtypes = argument_types(kernel, signature)
    if arch is not None:
        target = targets.requested(arch)
    elif capability := targets.current_capability_if_any():
        target = targets.of_device(capability)
    else:
        raise SettingError(
            'There is no GPU to take the architecture from. Pass arch="sm_90" or so.'
        )
    done = requests.build_kernel(
        kernel, argtypes, target, may_wait=dispatch.may_wait(), look_ahead=False
    )
    (kernel._cache_hits if done.report.hit else kernel._cache_misses)[argtypes] += 1
    return Artifact(done.built.linked.output, done.lowered.ir.entry_name, done.built.log)
