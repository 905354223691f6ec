"""numba-cuda-mlir as a `Host`."""

import dataclasses

from numba_cuda_mlir import linker
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda.core import config
from numba_cuda_mlir.numba_cuda.typing.typeof import Purpose, typeof

from ...binaries.model import Kind
from ...cache.layers import Cache
from ...kernels.protocol import ArgTypes, Host
from ...pipeline.build import Built, build
from ...pipeline.request import BuildRequest, Input, KernelIR
from ..numba_core.adapter import NumbaHost
from . import entries, links, lowering, targets
from .lowering import Lowered
from .proof_rules import HISTORY, RULES, versions
from .spec import Spec, describe


class _Mlir(NumbaHost):
    describe = staticmethod(describe)
    prove = staticmethod(entries.prove)
    to_entry = staticmethod(entries.to_entry)
    from_entry = staticmethod(entries.from_entry)
    read = staticmethod(links.read)
    load_front_end = staticmethod(lowering.load)
    versions = staticmethod(versions)
    current_capability = staticmethod(targets.current_capability)

    def lower(self, spec: Spec, cache: Cache) -> Lowered:
        function, arch = spec.dispatcher.py_func, spec.request.target.arch
        return lowering.lower(function, spec.argtypes, spec.options, arch)

    def complete(self, spec: Spec, lowered: Lowered) -> BuildRequest:
        kind = Kind.LTOIR if lowered.is_ltoir else Kind.PTX
        modules = tuple(filter(None, [lowered.metadata.get(lowering.IR_WITH_LINES)]))
        code = Input("<kernel>", kind, lowered.code, builtin=True, made_by="nvvm")
        inputs, flags = tuple(map(links.read, lowered.items)), tuple(lowered.link_options)
        if config.CUDA_DISABLE_LTO_OPT and any(item.kind is Kind.LTOIR for item in (code, *inputs)):
            flags = ("-O0", *(flag for flag in flags if not flag.startswith("-O")))
        options = dataclasses.replace(
            spec.request.options, lto=lowered.is_ltoir, link_options=flags
        )
        return dataclasses.replace(
            spec.request,
            options=options,
            ir=KernelIR(modules, lowered.entry_name, tuple(lowered.declarations), code),
            inputs=inputs,
            cooperative=lowered.needs_runtime,
        )

    def link(self, spec: Spec, request: BuildRequest, cache: Cache) -> Built:
        targets.TOOLKIT.prepare_to_link()
        return build(request, cache)

    def foresee(self, spec: Spec) -> tuple[list[object], BuildRequest]:
        items = [*spec.link_items, *self.declared_links(spec.dispatcher)]
        plan = links.resolve_plan(linker.resolve_link_plan, spec.options, items)
        options = dataclasses.replace(spec.request.options, lto=plan.compile_new_inputs_as_ltoir)
        return items, dataclasses.replace(spec.request, options=options)

    def may_wait(self) -> bool:
        return not targets.LOCK._lock._is_owned()

    def argument_types(self, kernel: MLIRDispatcher, signature: object) -> ArgTypes:
        return self._types.argument_types(kernel, signature, lambda a: typeof(a, Purpose.argument))


HOST: Host[Spec, Lowered] = _Mlir(targets.TOOLKIT, RULES, HISTORY)
