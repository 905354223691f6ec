"""numba-cuda as a `Host`."""

import dataclasses
import re

from numba.cuda.core import config
from numba.cuda.dispatcher import CUDADispatcher, _Kernel

from ...cache.layers import Cache
from ...kernels import portable, source_tier
from ...kernels.protocol import ArgTypes, Host
from ...pipeline.build import Built
from ...pipeline.link.stage import Linked
from ...pipeline.nvvm_stage import compile_kernel
from ...pipeline.request import BuildRequest
from ..link_items import link_list
from ..numba_core.adapter import NumbaHost
from . import entries, kernel_link, links, locks, lowering, targets
from .lowering import Lowered
from .proof_rules import HISTORY, RULES, versions
from .spec import Spec, describe

_NRT_CALL = re.compile(rf"\.extern\s+\.func\b[^;]*\b({'|'.join(_Kernel.NRT_functions)})\b".encode())


class _NumbaCuda(NumbaHost):
    describe = staticmethod(describe)
    prove = staticmethod(entries.prove)
    to_entry = staticmethod(entries.to_entry)
    from_entry = staticmethod(entries.from_entry)
    read = staticmethod(links.read)
    may_wait = staticmethod(locks.may_wait)
    load_front_end = staticmethod(lowering.load)
    versions = staticmethod(versions)
    current_capability = staticmethod(targets.current_capability_if_any)

    def lower(self, spec: Spec, cache: Cache) -> Lowered:
        lowered = lowering.lower(spec.options, spec.argtypes, spec.request.target.arch.capability)
        ir, calls_nrt = lowered.ir, lowered.calls_nrt
        if source_tier.is_bundled(spec, cache):
            ir = entries.as_imported(ir)
        if calls_nrt and not spec.options.export and getattr(config, "CUDA_ENABLE_NRT", False):
            # Most declared calls are optimised away, and NRT would swell the cubin tenfold.
            probe = compile_kernel(dataclasses.replace(spec.request, ir=ir), cache, lto=False)
            calls_nrt = any(_NRT_CALL.search(image.data) for image in probe.images)
        # Lowering code may have added to the kernel's own list.
        own = tuple(link_list(spec.dispatcher.targetoptions.get("link")))
        return dataclasses.replace(lowered, ir=ir, calls_nrt=calls_nrt, own_links=own)

    def complete(self, spec: Spec, lowered: Lowered) -> BuildRequest:
        if spec.is_kernel:
            return kernel_link.complete(spec, lowered)
        return dataclasses.replace(spec.request, ir=lowered.ir)

    def link(self, spec: Spec, request: BuildRequest, cache: Cache) -> Built:
        if (export := spec.options.export) is None:
            return kernel_link.link(request, cache)
        code = portable.unlinked_code(request, cache, lto=export.to_ltoir)
        return Built(Linked(b"", "", "", False), code.log, code.log, unlinked=code.images)

    def foresee(self, spec: Spec) -> tuple[list[object], BuildRequest]:
        return [*spec.link_items, *self.declared_links(spec.dispatcher)], spec.request

    def argument_types(self, kernel: CUDADispatcher, signature: object) -> ArgTypes:
        return self._types.argument_types(kernel, signature, kernel.typeof_pyval)


HOST: Host[Spec, Lowered] = _NumbaCuda(targets.TOOLKIT, RULES, HISTORY)
