"""``numba_lto.build``: the whole pipeline, with no GPU."""

from ..cache import layers
from ..errors import SettingError
from ..host import hosts
from ..pipeline.request import Artifact
from ..toolkit import architectures
from . import routes
from .protocol import Dispatcher


def build(
    kernel: Dispatcher, signature: object, arch: str | tuple[int, int] | None = None
) -> Artifact:
    """Compile and link a kernel without loading it. This needs no GPU and no driver.

    Args:
        kernel: A ``@cuda.jit`` function.
        signature: A string such as ``"void(float32[::1])"``, a Numba signature, or a tuple of
            Numba types or of example arguments.
        arch: Such as ``"sm_90"``. It defaults to the current GPU's.

    Returns:
        An object with the ``cubin`` as bytes, the kernel's ``entry_name`` in it, and the
        tools' ``log``.

    Example::

        cubin = numba_lto.build(kernel, "void(float32[::1])", arch="sm_90").cubin
    """
    hosts.require_support("numba_lto.build")
    host = hosts.of(kernel)
    argtypes = host.argument_types(kernel, signature)
    if arch is not None:
        target = architectures.requested(arch, (row.arch for row in layers.bundled_kernels()))
    elif capability := host.current_capability():
        target = architectures.of_device(capability)
    else:
        raise SettingError(
            'There is no GPU to take the architecture from. Pass arch="sm_90" or so.'
        )
    done = routes.provide(host, kernel, argtypes, target, is_launch=False)
    host.count_build(done.spec, is_hit=done.report.hit)
    return Artifact(done.built.linked.output, done.lowered.entry_name, done.built.log)
