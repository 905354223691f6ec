"""numba-cuda as a `Host`. Its methods are the steps of `build_kernel`, in their order."""

import builtins
import inspect
import json
import os
import re
import sys
import warnings
from dataclasses import dataclass, replace
from types import FunctionType

from numba.cuda import dispatcher as stock_dispatcher
from numba.cuda.core import config
from numba.cuda.core.callconv import _MinimalCallHelper
from numba.cuda.cudadrv import linkable_code
from numba.cuda.cudadrv.error import NvvmWarning
from numba.cuda.dispatcher import CUDADispatcher, _Kernel
from numba.cuda.memory_management.nrt import NRT_LIBRARY

from ...binaries.model import Arch, Kind
from ...cache.entry import Entry
from ...cache.layers import Cache
from ...cxx import source_options
from ...errors import LinkError
from ...header import seams
from ...kernels import portable, source_tier
from ...kernels.protocol import ArgTypes, Host, KernelSpec
from ...pipeline import inputs
from ...pipeline.build import Built, build
from ...pipeline.link.stage import Linked
from ...pipeline.nvvm_stage import compile_kernel
from ...pipeline.request import BuildRequest, Declaration, Input, KernelIR, Options
from ...proof.fingerprint import Fingerprint
from ...proof.values import Unprovable
from ..link_items import link_list
from ..numba_core import linkables
from ..numba_core.adapter import NumbaHost
from . import callees, locks, lowering, result_types, targets
from .declarations import with_numba_debug_flag
from .decorators import Extern, options_as_asked
from .lowering import JitOptions, Lowered
from .proof_rules import HISTORY, RULES, versions
from .targets import TOOLKIT

_KERNEL_PARAMETERS = inspect.signature(_Kernel.__init__)
_FLAGS = ("cooperative", "calls_reshape", "calls_nrt")
_NRT_CALL = re.compile(rf"\.extern\s+\.func\b[^;]*\b({'|'.join(_Kernel.NRT_functions)})\b".encode())
_RESHAPE = os.path.join(os.path.dirname(stock_dispatcher.__file__), "reshape_funcs.cu")


@dataclass(frozen=True)
class Spec(KernelSpec):
    dispatcher: CUDADispatcher
    options: JitOptions


class _NumbaCuda(NumbaHost[Spec]):
    may_wait = staticmethod(locks.may_wait)
    load_front_end = staticmethod(lowering.load)
    versions = staticmethod(versions)
    current_capability = staticmethod(targets.current_capability_if_any)

    def describe(self, dispatcher: CUDADispatcher, argtypes: ArgTypes, arch: Arch) -> Spec:
        """Apply numba-cuda's defaults, and raise its errors for bad options."""
        name, given = source_tier.kernel_name(dispatcher), options_as_asked(dispatcher)
        link_options = given.pop("link_options", ())
        export = given.pop("export", None)
        bound = _KERNEL_PARAMETERS.bind(None, dispatcher.py_func, (), **given)
        bound.apply_defaults()
        if bound.arguments["device"]:
            raise RuntimeError("Cannot compile a device function as a kernel")
        bound.arguments["export"] = export
        options = JitOptions(*(bound.arguments[field] for field in JitOptions._fields))
        for_tools = Options(
            lto=bool(options.lto),
            debug=bool(options.debug),
            lineinfo=bool(options.lineinfo),
            fastmath=bool(options.fastmath),
            nvvm_level=3 if options.opt else 0,
            max_registers=options.max_registers or None,
            link_options=source_options.words(link_options, f"link_options of {name}"),
        )
        request = TOOLKIT.bare_request(name, arch, for_tools)
        items = tuple(link_list(bound.arguments["link"]))
        return Spec(dispatcher, argtypes, items, request, options, is_kernel=export is None)

    def prove(self, spec: Spec) -> Fingerprint:
        fingerprint = super().prove(spec)
        callees.check_callees(fingerprint)
        return fingerprint

    def lower(self, spec: Spec, cache: Cache) -> Lowered:
        lowered = lowering.lower(spec.options, spec.argtypes, spec.request.target.arch.capability)
        ir = _as_imported(lowered.ir) if source_tier.is_bundled(spec, cache) else lowered.ir
        calls_nrt = lowered.calls_nrt
        if calls_nrt and spec.is_kernel and getattr(config, "CUDA_ENABLE_NRT", False):
            # Most declared calls are optimised away, and NRT would swell the cubin tenfold.
            probe = compile_kernel(replace(spec.request, ir=ir), cache, lto=False)
            calls_nrt = any(_NRT_CALL.search(image.data) for image in probe.images)
        # Lowering code may have added to the kernel's own list.
        own = tuple(link_list(spec.dispatcher.targetoptions.get("link")))
        return replace(lowered, ir=ir, calls_nrt=calls_nrt, own_links=own)

    def to_entry(self, spec: Spec, lowered: Lowered, fingerprint: Fingerprint) -> Entry:
        fresh = lowered.fresh
        assert fresh
        if lowered.launch_config_sensitive:
            raise Unprovable("it depends on its launch configuration", "Pass that as an argument")
        if fresh.result.library.referenced_objects:
            raise Unprovable("it captures a device array", "Pass it as an argument")
        if lowered.own_links != spec.link_items:
            raise Unprovable("its link= was changed during lowering", "Call add_linking_file there")
        notes = HISTORY.notes_for(fingerprint, fresh.traces, spec.request.target.arch)
        proven = [callee for callee in lowered.callees if callee in fingerprint.dispatchers]
        if any(f.targetoptions.get("link") for f in lowered.callees if f not in proven):
            what = "it calls a device function with link= that an extension makes"
            raise Unprovable(what, "Decorate that function outside the extension")
        links = linkables.StoredLinks(linkable_code, fingerprint)
        is_debug_kernel = spec.options.debug and spec.is_kernel
        description = {
            "callees": sorted(map(fingerprint.dispatchers.index, proven)),
            "entry": lowered.entry_name,
            "declarations": lowered.ir.declarations,
            "externs": [
                fingerprint.externs.index(e) for e in lowered.externs if e in fingerprint.externs
            ],
            "made externs": [
                (extern.name, links.store(extern.links))
                for extern in lowered.externs
                if extern not in fingerprint.externs
            ],
            "added links": links.store(lowered.added_links),
            "modules": len(lowered.ir.modules),
            "shims": lowered.shims,
            "return type": result_types.to_json(lowered.return_type, fingerprint),
            "exceptions": _exceptions(lowered.call_helper) if is_debug_kernel else [],
            **{flag: getattr(lowered, flag) for flag in _FLAGS},
        }
        blobs = json.dumps(description).encode(), *map(str.encode, lowered.ir.modules), *links.blobs
        entry = Entry(blobs, notes)
        if lowered.units:
            lowered.units.store(entry, fingerprint.externs)
        return entry

    def from_entry(self, spec: Spec, entry: Entry, fingerprint: Fingerprint) -> Lowered:
        description = json.loads(entry.blobs[0])
        declarations = tuple(map(Declaration.from_json, description["declarations"]))
        call_helper = _MinimalCallHelper()
        for code, kind, args, place in description["exceptions"]:
            arguments = None if args is None else tuple(args)
            call_helper.exceptions[code] = getattr(builtins, kind), arguments, place
        externs = [fingerprint.externs[index] for index in description["externs"]]
        end = 1 + description["modules"]
        modules = tuple(blob.decode() for blob in entry.blobs[1:end])
        links = linkables.StoredLinks(linkable_code, fingerprint, entry.blobs[end:])
        for name, stored in description["made externs"]:
            externs.append(Extern(name, None, tuple(links.load(stored)), False, "", sys.maxsize))
        options, given = spec.options, (spec.argtypes, spec.request.target.arch.capability)

        def run_front_end(function: FunctionType) -> Lowered:
            return lowering.lower(options._replace(py_func=function), *given)

        return Lowered(
            KernelIR(modules, description["entry"], declarations),
            sorted(externs, key=lambda extern: (extern.name, extern.number)),
            [(name, text) for name, text in description["shims"]],
            call_helper=call_helper,
            return_type=result_types.from_json(description["return type"], fingerprint),
            callees=[fingerprint.dispatchers[index] for index in description["callees"]],
            own_links=spec.link_items,
            units=seams.stored_units(entry, fingerprint.externs),
            added_links=links.load(description["added links"]),
            skipped=HISTORY.skip(fingerprint, entry, lowering.load, run_front_end),
            **{flag: description[flag] for flag in _FLAGS},
        )

    def complete(self, spec: Spec, lowered: Lowered) -> BuildRequest:
        """Add the kernel's code, what the user links, and all that numba-cuda would add."""
        request = replace(spec.request, ir=lowered.ir)
        if not spec.is_kernel:
            return request
        items = [*lowered.own_links, *lowered.found_links]
        wants_nrt = lowered.calls_nrt or any(getattr(item, "nrt", False) for item in items)
        if wants_nrt and getattr(config, "CUDA_ENABLE_NRT", False):
            items.append(NRT_LIBRARY)
        once = {item if isinstance(item, str) else id(item): item for item in items}
        found = [*map(self.read, once.values())]
        for name, text in lowered.shims:
            found.append(linkables.from_data(text, Kind.SOURCE, name, builtin=True))
        if lowered.calls_reshape:
            found.append(inputs.from_file(_RESHAPE, builtin=True))
        return replace(request, inputs=tuple(found), cooperative=lowered.cooperative)

    def link(self, spec: Spec, request: BuildRequest, cache: Cache) -> Built:
        if (export := spec.options.export) is None:
            return link_kernel(request, cache)
        code = portable.unlinked_code(request, cache, lto=export.to_ltoir)
        return Built(Linked(b"", "", "", False), code.log, code.log, unlinked=code.images)

    def read(self, item: object) -> Input:
        return linkables.read(item, linkable_code.LinkableCode, builtin=item is NRT_LIBRARY)

    def argument_types(self, kernel: CUDADispatcher, signature: object) -> ArgTypes:
        return self._types.argument_types(kernel, signature, kernel.typeof_pyval)


def _as_imported(ir: KernelIR) -> KernelIR:
    """Give a script's functions the symbols that they had when a bundle was built from it."""
    parts = source_tier.importable_name("__main__").split(".")
    mangled = "".join(f"{len(part)}{part}" for part in parts)
    if not re.fullmatch(r"\w+", mangled, re.ASCII):
        return ir

    def rename(text: str) -> str:
        return re.sub(r'(?<=@")_Z[^"]*', lambda m: m[0].replace("8__main__", mangled), text)

    entry_name = ir.entry_name.replace("8__main__", mangled)
    return replace(ir, modules=tuple(map(rename, ir.modules)), entry_name=entry_name)


def _exceptions(call_helper: _MinimalCallHelper) -> list[object]:
    """Describe the exceptions that a debug kernel can raise."""
    described: list[object] = []
    for code, (kind, args, place) in call_helper.exceptions.items():
        is_builtin = kind is not None and getattr(builtins, kind.__name__, None) is kind
        if not is_builtin or any(type(arg) not in (str, int, bool) for arg in args or ()):
            raise Unprovable("it raises an exception that cannot be stored", "Raise a built-in one")
        described.append([code, kind.__name__, args, place])
    return described


def link_kernel(request: BuildRequest, cache: Cache, *, to_ptx: bool = False) -> Built:
    TOOLKIT.prepare_to_link()
    try:
        built = build(request, cache, to_ptx=to_ptx)
    except LinkError as error:
        from ...pipeline.link.diagnosis import DEBUG_FLAG_CONFLICT

        if DEBUG_FLAG_CONFLICT not in error.log or not request.options.lto:
            raise
        built = build(_for_ltoir_from_numba(request), cache, to_ptx=to_ptx)
    if built.kernel_log:
        warnings.warn(built.kernel_log, NvvmWarning, stacklevel=2)
    return built


def _for_ltoir_from_numba(request: BuildRequest) -> BuildRequest:
    """Make the request fit LTO-IR from ``cuda.compile(lineinfo=True)``, which C++ cannot join."""
    assert request.ir
    if all(item.kind is not Kind.SOURCE for item in request.inputs):
        modules = tuple(map(with_numba_debug_flag, request.ir.modules))
        return replace(request, ir=replace(request.ir, modules=modules))
    warnings.warn(
        f"{request.name} is linked without LTO, because nvJitLink cannot merge C++ with LTO-IR "
        "from cuda.compile(lineinfo=True). Drop lineinfo there, or pass lto=False to silence this.",
        stacklevel=3,
    )
    return replace(request, options=replace(request.options, lto=False))


HOST: Host[Spec, Lowered] = _NumbaCuda(TOOLKIT, RULES, HISTORY)
