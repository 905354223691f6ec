"""numba-cuda-mlir as a `Host`. Its methods are the steps of `build_kernel`, in their order."""

import contextvars
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from numba_cuda_mlir import linker
from numba_cuda_mlir._whole_function_planners import _planner_registry
from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core import config
from numba_cuda_mlir.numba_cuda.cudadrv import linkable_code
from numba_cuda_mlir.numba_cuda.typing.typeof import Purpose, typeof

from ...binaries.model import Arch, Kind
from ...cache import keys
from ...cache.entry import REPEATABLE, Entry
from ...cache.layers import Cache
from ...errors import SettingError
from ...header import seams
from ...kernels.protocol import ArgTypes, Host, KernelSpec
from ...kernels.source_tier import kernel_name
from ...pipeline.build import Built, build
from ...pipeline.request import BuildRequest, Declaration, Input, KernelIR, Options
from ...proof.fingerprint import Fingerprint
from ...proof.values import Unprovable
from ..link_items import link_list
from ..numba_core.adapter import NumbaHost
from ..numba_core.linkables import StoredLinks
from . import callees, lowering, targets
from .decorators import CHIP
from .lowering import Lowered
from .proof_rules import HISTORY, RULES, check_extensions, link_kind, versions
from .targets import TOOLKIT

METADATA_NAMES = "numba_lto_names"
"""Under this name, a hit's metadata lists all that the front end would have put there."""
at_launch = contextvars.ContextVar[tuple[MLIRDispatcher, Mapping[str, object]]]("at_launch")
"""A kernel, and its options with what the host adds for this launch."""


@dataclass(frozen=True)
class Spec(KernelSpec):
    dispatcher: MLIRDispatcher
    options: Mapping[str, object]


class _Mlir(NumbaHost[Spec]):
    read = staticmethod(callees.read)
    load_front_end = staticmethod(lowering.load)
    versions = staticmethod(versions)
    current_capability = staticmethod(targets.current_capability)

    def describe(self, dispatcher: MLIRDispatcher, argtypes: ArgTypes, arch: Arch) -> Spec:
        launch = at_launch.get(None)
        given = launch[1] if launch and launch[0] is dispatcher else dispatcher.targetoptions
        # As on a GPU, an older chip= gives only the code, and the GPU's own gives the link too.
        chip = Arch.parse(getattr(dispatcher, CHIP, None) or "")
        if chip and (chip.suffix, arch.suffix) == ("a", "f"):
            raise SettingError(
                f"{kernel_name(dispatcher)} has chip={str(chip)!r}, whose code does not run on the "
                f"whole family {arch}. Remove chip=, or build for {chip}."
            )
        if chip and chip.number == arch.number:
            arch = chip
        items = tuple(link_list(given.get("link")))
        options = {**given, "link": [*items], "chip": str(chip if chip and chip < arch else arch)}
        for_tools = Options(
            debug=bool(options.get("debug")),
            debug_sources=bool(options.get("debug")),
            lineinfo=bool(options.get("lineinfo")),
            # NVVM runs again only below sm_100, where the host uses this level and no fast maths.
            nvvm_level=given.get("opt_level", 2),  # type: ignore[arg-type]
            max_registers=given.get("max_registers") or None,  # type: ignore[arg-type]
        )
        request = TOOLKIT.bare_request(kernel_name(dispatcher), arch, for_tools)
        return Spec(dispatcher, argtypes, items, request, options)

    def prove(self, spec: Spec) -> Fingerprint:
        if _planner_registry._planners:
            what = "a whole-function planner is registered"
            raise Unprovable(what, "Register it only where needed")
        fingerprint = super().prove(spec)
        check_extensions(fingerprint)
        later = [spec.options.get(name) for name in ("chip", "lto", "__launch_config__")]
        fingerprint.launch_options = repr((later, [*map(link_kind, spec.link_items)]))
        return fingerprint

    def lower(self, spec: Spec, cache: Cache) -> Lowered:
        function, arch = spec.dispatcher.py_func, spec.request.target.arch
        return lowering.lower(function, spec.argtypes, spec.options, arch)

    def to_entry(self, spec: Spec, lowered: Lowered, fingerprint: Fingerprint) -> Entry:
        fresh = lowered.fresh
        assert fresh
        if any(getattr(option, "required", False) for option in spec.options.values()):
            raise Unprovable("it depends on its launch configuration", "Pass that as an argument")
        if fresh.library.referenced_objects or fresh.signature.return_type != types.none:
            raise Unprovable("it captures a device array, or returns a value", "Use an argument")
        traces = callees.needs_of(fresh.metadata["linker"]).traces
        notes = HISTORY.notes_for(fingerprint, traces, spec.request.target.arch)
        declared = [*_declared_items(spec, fingerprint)]
        links = StoredLinks(linkable_code, fingerprint)
        items = [
            [n for n, other in enumerate(declared) if other == item] or links.store([item])
            for item in lowered.items
            if not (lowered.units and item in lowered.units.links)
        ]
        # Callbacks are no part of the key, and a hit takes them from the items.
        names = sorted(name for name in fresh.metadata if not name.endswith("_callbacks"))
        metadata = {**lowered.metadata, METADATA_NAMES: names}
        fields = lowered.is_ltoir, metadata, lowered.link_options, lowered.needs_runtime
        description = json.dumps([*fields, items, lowered.declarations]).encode()
        # NVVM can optimise the same MLIR differently each time, so `verify` compares the rest.
        rest = metadata | {"ptx": None}, lowered.link_options, items, lowered.declarations
        notes[REPEATABLE] = keys.digest(json.dumps(rest), *links.blobs)
        entry = Entry((description, lowered.code, *links.blobs), notes)
        if lowered.units:
            lowered.units.store(entry, fingerprint.externs)
        return entry

    def from_entry(self, spec: Spec, entry: Entry, fingerprint: Fingerprint) -> Lowered:
        description, code, *blobs = entry.blobs
        is_ltoir, metadata, options, needs_runtime, places, declarations = json.loads(description)
        declared = [*_declared_items(spec, fingerprint)]
        links = StoredLinks(linkable_code, fingerprint, blobs)
        stored = itertools.chain.from_iterable(places)
        found = [declared[p] if isinstance(p, int) else links.load([p])[0] for p in stored]
        items = [item for index, item in enumerate(found) if item not in found[:index]]
        if units := seams.stored_units(entry, fingerprint.externs):
            items += units.links
        given = spec.argtypes, spec.options, spec.request.target.arch
        skipped = HISTORY.skip(
            fingerprint, entry, lowering.load, lambda frozen: lowering.lower(frozen, *given)
        )
        calls = [*map(Declaration.from_json, declarations)]
        return Lowered(code, is_ltoir, metadata, options, items, needs_runtime, calls, skipped)

    def complete(self, spec: Spec, lowered: Lowered) -> BuildRequest:
        kind = Kind.LTOIR if lowered.is_ltoir else Kind.PTX
        modules = tuple(filter(None, [lowered.metadata.get(lowering.IR_WITH_LINES)]))
        code = Input("<kernel>", kind, lowered.code, builtin=True, made_by="nvvm")
        inputs, flags = tuple(map(self.read, lowered.items)), tuple(lowered.link_options)
        if config.CUDA_DISABLE_LTO_OPT and any(item.kind is Kind.LTOIR for item in (code, *inputs)):
            flags = ("-O0", *(flag for flag in flags if not flag.startswith("-O")))
        options = replace(spec.request.options, lto=lowered.is_ltoir, link_options=flags)
        return replace(
            spec.request,
            options=options,
            ir=KernelIR(modules, lowered.entry_name, tuple(lowered.declarations), code),
            inputs=inputs,
            cooperative=lowered.needs_runtime,
        )

    def link(self, spec: Spec, request: BuildRequest, cache: Cache) -> Built:
        TOOLKIT.prepare_to_link()
        return build(request, cache)

    def foresee(self, spec: Spec) -> tuple[list[object], BuildRequest]:
        items, request = super().foresee(spec)
        plan = callees.resolve_plan(linker.resolve_link_plan, spec.options, items)
        options = replace(request.options, lto=plan.compile_new_inputs_as_ltoir)
        return items, replace(request, options=options)

    def may_wait(self) -> bool:
        return not targets.LOCK._lock._is_owned()

    def argument_types(self, kernel: MLIRDispatcher, signature: object) -> ArgTypes:
        return self._types.argument_types(kernel, signature, lambda a: typeof(a, Purpose.argument))


def _declared_items(spec: Spec, fingerprint: Fingerprint) -> Iterator[object]:
    """Yield the items that an entry names by their place, so that they are read anew."""
    yield from spec.link_items
    for callee in fingerprint.dispatchers[1:]:
        yield from link_list(callee.targetoptions.get("link"))
    for extern in fingerprint.externs:
        if isinstance(extern, ExternFunction):
            yield from link_list(extern.link)


HOST: Host[Spec, Lowered] = _Mlir(TOOLKIT, RULES, HISTORY)
