"""The routes on which a kernel is sought, in order: bundles of other kinds, and then the cache."""

from .. import settings, takeover
from ..binaries.model import Arch
from ..cache import layers
from ..cache.bundles import CUDA
from ..errors import CacheError, SettingError
from ..host import hosts
from ..pipeline.request import Artifact
from ..process import activity
from ..toolkit import architectures
from . import portable, source_tier
from .building import BuiltKernel, Route, build_kernel
from .protocol import ArgTypes, Dispatcher, Host, KernelSpec, Result, Spec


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
    done = provide(host, kernel, argtypes, target, is_launch=False)
    host.count_build(done.spec, is_hit=done.report.hit)
    return Artifact(done.built.linked.output, done.lowered.entry_name, done.built.log)


def provide(
    host: Host[Spec, Result],
    kernel: Dispatcher,
    argtypes: ArgTypes,
    arch: Arch,
    *,
    is_launch: bool,
    earlier: BuiltKernel[Spec, Result] | None = None,
) -> BuiltKernel[Spec, Result]:
    """Return the kernel for this GPU. `earlier` is its build for another, if it must match one."""
    asked, cache = host.describe(kernel, argtypes, arch), layers.current()
    name, is_strict = asked.request.name, settings.current().strict_bundles and asked.is_kernel
    if remote := layers.remote():
        remote.note_kernel(f"{source_tier.importable_name('__main__')} {asked}")
    if takeover.draft:
        from . import saving  # most programs never need it

        route = Route(asked, cache, is_launch, earlier=earlier)
        return saving.build_and_save(takeover.draft, host, asked, route)
    bundles, misses = cache.only_bundles(strict_for=name), []
    for other, release in _bundled_builds(cache, asked, is_second_gpu=bool(earlier)):
        if release and (obstacle := portable.driver_obstacle(release)):
            misses.append(CacheError(f"The bundle of {name} cannot serve: {obstacle}."))
            continue
        spec = host.describe(kernel, argtypes, other)
        try:
            found = build_kernel(host, spec, Route(asked, bundles, is_launch, release))
        except CacheError as miss:
            misses.append(miss)
            continue
        if earlier is None or _is_same_code(found, earlier):
            return found
    if misses and is_strict:
        raise misses[0]
    if misses:
        activity.logger.info("%s", misses[0])
    if is_strict and source_tier.is_bundled(asked, cache):
        cache = bundles
    return build_kernel(host, asked, Route(asked, cache, is_launch, earlier=earlier))


def _bundled_builds(
    cache: layers.Cache, asked: KernelSpec, *, is_second_gpu: bool
) -> list[tuple[Arch, str]]:
    """Return the target of each that serves, best first, and its release of CUDA if portable."""
    gpu, rows = asked.request.target.arch, cache.rows.get(asked.request.name, ())
    releases = ((row, row.versions.get(CUDA, "?") if row.is_portable else "") for row in rows)
    listed = {(Arch.parse(row.arch), release) for row, release in releases}
    fitting = [
        (arch, release)
        for arch, release in listed
        if arch and (arch.runs_on(gpu) if asked.is_kernel else arch == gpu)
    ]
    if fitting == [(gpu, "")] and not is_second_gpu:
        return []  # the last route finds that one
    return sorted(fitting, key=lambda pair: (pair[0] == gpu, pair), reverse=True)


def _is_same_code(found: BuiltKernel[Spec, Result], earlier: BuiltKernel[Spec, Result]) -> bool:
    """Return False if a value or a file has changed since the kernel was first loaded."""

    def identity(each: BuiltKernel[Spec, Result]) -> object:
        return each.proof, [item.digest for item in each.request.inputs]

    return identity(found) == identity(earlier)
