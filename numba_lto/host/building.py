"""The way of one kernel, from its dispatcher to a cubin."""

import atexit
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, cast

from .. import activity, concurrency, settings
from ..binaries.model import Arch
from ..cache import layers
from ..cache.layers import Cache
from ..errors import CacheError
from ..pipeline.build import Built
from ..pipeline.request import BuildRequest
from . import portable, prefetch, source_tier
from .ahead.crew import Wanted
from .ahead.guessing import Guesses
from .protocol import ArgTypes, Dispatcher, Host, Result, SomeHost, Spec


@dataclass(frozen=True)
class BuiltKernel(Generic[Spec, Result]):
    spec: Spec
    lowered: Result
    request: BuildRequest
    built: Built
    arch: Arch
    """The GPU that it is for. From a bundle, the code may be for an older one."""
    is_hit: bool
    is_proven: bool


def build_kernel(
    host: Host[Spec, Result], kernel: Dispatcher, argtypes: ArgTypes, arch: Arch, *, is_launch: bool
) -> BuiltKernel[Spec, Result]:
    spec, some_host = host.describe(kernel, argtypes, arch), cast(SomeHost, host)
    if remote := layers.remote():
        remote.note_kernel(f"{source_tier.importable_name('__main__')} {spec}")
    wanted = Wanted(some_host, kernel, argtypes, arch)
    with host.stock_errors(), activity.kernel(spec) as report, concurrency.with_helpers():
        cache = source_tier.strict_view(spec, layers.current())
        if host.may_wait():
            report.on_miss = functools.partial(GUESSES.after_miss, wanted)

        def run_front_end(is_proven: bool) -> Result:
            prefetch.start(host, spec, cache, look_ahead=is_launch)
            return host.lower(spec, cache)

        steps = _from_other_bundles(host, spec, cache) or _steps(host, spec, cache, run_front_end)
        report.on_miss = None
        for source in steps[2].sources:
            report.files.update(source.files)
        GUESSES.note_built(wanted, report)
    lowered, request, built = steps
    miss = report.steps[0].miss
    is_proven = miss is None or miss.cause is not activity.Cause.UNPROVABLE
    return BuiltKernel(spec, lowered, request, built, arch, report.hit, is_proven)


def _steps(
    host: Host[Spec, Result], spec: Spec, cache: Cache, run_front_end: Callable[[bool], Result]
) -> tuple[Result, BuildRequest, Built]:
    lowered = source_tier.fetch(host, spec, cache, run_front_end)
    request = host.complete(spec, lowered)
    return lowered, request, host.link(request, cache)


def _from_other_bundles(
    host: Host[Spec, Result], spec: Spec, cache: Cache
) -> tuple[Result, BuildRequest, Built] | None:
    """Try the portable builds, and those for other GPUs whose code runs here, the nearest first."""
    name, gpu = spec.request.name, spec.request.target.arch
    listed = {(Arch.parse(row.arch), row.is_portable) for row in cache.rows.get(name, ())}
    fitting = [(arch, is_portable) for arch, is_portable in listed if arch and arch.runs_on(gpu)]
    if not fitting or fitting == [(gpu, False)]:
        return None
    errors, bundles = [], cache.only_bundles(strict_for=name)
    for arch, is_portable in sorted(fitting, key=lambda pair: (pair[0] == gpu, pair), reverse=True):
        other = host.describe(spec.dispatcher, spec.argtypes, arch)
        try:
            if is_portable:
                return portable.find(host, other, bundles)
            return _steps(host, other, bundles, lambda _: host.lower(other, bundles))  # noqa: B023
        except CacheError as error:
            errors.append(error)
    if settings.current().strict_bundles:
        raise errors[0]
    activity.logger.info("%s", errors[0])
    return None


GUESSES = Guesses()
atexit.register(GUESSES.save)
