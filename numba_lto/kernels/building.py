"""The way of one kernel, from its description to a cubin."""

import dataclasses
from dataclasses import dataclass
from typing import Generic, cast

from ..builders.guessing import GUESSES
from ..cache.layers import Cache, NotStored
from ..pipeline.build import Built
from ..pipeline.request import BuildRequest
from ..process import activity, concurrency
from . import portable, prefetch
from .protocol import Host, KernelSpec, Result, SomeHost, Spec, Wanted
from .source_tier import Lookup


@dataclass(frozen=True)
class BuiltKernel(Generic[Spec, Result]):
    spec: Spec
    asked: KernelSpec
    lowered: Result
    request: BuildRequest
    built: Built
    report: activity.KernelReport
    proof: str | None
    """The digest of all that its front end read. It is None for a kernel that fell back."""
    for_other_gpus: list[BuildRequest] = dataclasses.field(default_factory=list)
    """Its builds for the other targets of a bundle that is being made."""


@dataclass(frozen=True)
class Route(Generic[Spec, Result]):
    """Where one attempt looks for a kernel, and for whom."""

    asked: KernelSpec
    """The kernel as the program wants it. From a bundle, the code may be for an older GPU."""
    cache: Cache
    is_launch: bool = False
    portable: str = ""
    """For the portable entries of a bundle, the major release of CUDA that made them."""
    earlier: BuiltKernel[Spec, Result] | None = None
    """Its build for another kind of GPU, whose code and files are to be linked again."""


def build_kernel(
    host: Host[Spec, Result], spec: Spec, route: Route[Spec, Result]
) -> BuiltKernel[Spec, Result]:
    """Take a kernel through every step. Each step that the cache has is skipped."""
    cache, earlier, target = route.cache, route.earlier, spec.request.target
    wanted = Wanted(cast(SomeHost, host), spec.dispatcher, spec.argtypes, target.arch)
    may_guess = bool(cache.store) and spec.is_kernel and not earlier and host.may_wait()
    lookup = Lookup(host, spec, cache, route.portable)
    with host.stock_errors(), activity.kernel(route.asked) as report, concurrency.with_helpers():
        # 1. Prove what the front end would read, and look that up in the source tier.
        lowered = earlier.lowered if earlier else lookup.prove_and_find()

        # 2. On a miss, builders start on the program's other kernels, and the front end runs.
        if lowered is None:
            if may_guess and lookup.fingerprint:
                GUESSES.after_miss(wanted, lookup.fingerprint, needs_front_end=True)
                may_guess = False
            with lookup.claim() as lowered:
                if lowered is None:
                    prefetch.start(host, spec, cache, look_ahead=route.is_launch)
                    lowered = host.lower(spec, cache)
                    lookup.store(lowered)

        # 3. Read the files that it links.
        if earlier:
            request = dataclasses.replace(earlier.request, target=target)
        else:
            request = host.complete(spec, lowered)

        # 4. Look up what the tools make of that. A miss here starts the builders too.
        built = None
        if route.portable and spec.is_kernel:
            built = portable.find(request, route.portable, cache)
        elif may_guess and GUESSES.could_help(wanted):
            try:
                with report.tentatively():
                    built = host.link(spec, request, cache.only_stored())
            except NotStored:
                GUESSES.after_miss(wanted, lookup.fingerprint, needs_front_end=False)

        # 5. Run NVVM, NVRTC and the linker for whatever is missing.
        if built is None:
            prefetch.start_ptx(request, cache)
            built = host.link(spec, request, cache)

        if spec.is_kernel and not earlier:
            GUESSES.note_built(wanted, lookup.fingerprint, built, report)
    return BuiltKernel(spec, route.asked, lowered, request, built, report, lookup.proof)
