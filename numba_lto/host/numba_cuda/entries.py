"""numba-cuda's side of the source tier: a kernel's proof, and its entry."""

import builtins
import dataclasses
import json
import re
import sys
from types import FunctionType

from numba.cuda.core import config
from numba.cuda.core.callconv import _MinimalCallHelper
from numba.cuda.cudadrv import linkable_code

from ...cache.entry import Entry
from ...header import seams
from ...kernels.source_tier import importable_name
from ...pipeline.request import Declaration, KernelIR
from ...proof.fingerprint import Fingerprint
from ...proof.numba_rules import refuse_dumps
from ...proof.values import Unprovable
from ..numba_core.stored_links import StoredLinks
from . import callees, result_types, targets
from .decorators import Extern
from .lowering import Lowered, load, lower
from .proof_rules import HISTORY
from .spec import Spec

_FLAGS = ("cooperative", "calls_reshape", "calls_nrt")


def prove(spec: Spec) -> Fingerprint:
    refuse_dumps(config)
    fingerprint = HISTORY.prove(spec.dispatcher, spec.argtypes)
    callees.check_callees(fingerprint)
    fingerprint.conditions = seams.conditions(targets.TOOLKIT, spec.request, fingerprint.externs)
    return fingerprint


def to_entry(spec: Spec, lowered: Lowered, fingerprint: Fingerprint) -> Entry:
    fresh = lowered.fresh
    assert fresh
    if lowered.launch_config_sensitive:
        raise Unprovable("it depends on its launch configuration", "Pass that as an argument")
    if fresh.result.library.referenced_objects:
        raise Unprovable("it captures a device array", "Pass it as an argument")
    if lowered.own_links != spec.link_items:
        raise Unprovable("its link= was changed during lowering", "Call add_linking_file there")
    notes = HISTORY.notes_for(fingerprint, fresh.traces, spec.request.target.arch)
    callees = [callee for callee in lowered.callees if callee in fingerprint.dispatchers]
    if any(f.targetoptions.get("link") for f in lowered.callees if f not in callees):
        what = "it calls a device function with link= that an extension makes"
        raise Unprovable(what, "Decorate that function outside the extension")
    links = StoredLinks(linkable_code, fingerprint)
    is_debug_kernel = spec.options.debug and not spec.options.export
    description = {
        "callees": sorted(map(fingerprint.dispatchers.index, callees)),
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


def _exceptions(call_helper: _MinimalCallHelper) -> list[object]:
    """Describe the exceptions that a debug kernel can raise."""
    described: list[object] = []
    for code, (kind, args, place) in call_helper.exceptions.items():
        is_builtin = kind is not None and getattr(builtins, kind.__name__, None) is kind
        if not is_builtin or any(type(arg) not in (str, int, bool) for arg in args or ()):
            raise Unprovable("it raises an exception that cannot be stored", "Raise a built-in one")
        described.append([code, kind.__name__, args, place])
    return described


def from_entry(spec: Spec, entry: Entry, fingerprint: Fingerprint) -> Lowered:
    description = json.loads(entry.blobs[0])
    declarations = tuple(map(Declaration.from_json, description["declarations"]))
    call_helper = _MinimalCallHelper()
    for code, kind, args, place in description["exceptions"]:
        arguments = None if args is None else tuple(args)
        call_helper.exceptions[code] = getattr(builtins, kind), arguments, place
    externs = [fingerprint.externs[index] for index in description["externs"]]
    end = 1 + description["modules"]
    modules = tuple(blob.decode() for blob in entry.blobs[1:end])
    links = StoredLinks(linkable_code, fingerprint, entry.blobs[end:])
    for name, stored in description["made externs"]:
        externs.append(Extern(name, None, tuple(links.load(stored)), False, "", sys.maxsize))
    options, argtypes, capability = spec.options, spec.argtypes, spec.request.target.arch.capability

    def run_front_end(function: FunctionType) -> Lowered:
        return lower(options._replace(py_func=function), argtypes, capability)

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
        skipped=HISTORY.skip(fingerprint, entry.notes, load, run_front_end),
        **{flag: description[flag] for flag in _FLAGS},
    )


def as_imported(ir: KernelIR) -> KernelIR:
    """Give a script's functions the symbols that they had when a bundle was built from it."""
    mangled = "".join(f"{len(part)}{part}" for part in importable_name("__main__").split("."))
    if not re.fullmatch(r"\w+", mangled, re.ASCII):
        return ir

    def rename(text: str) -> str:
        return re.sub(r'(?<=@")_Z[^"]*', lambda m: m[0].replace("8__main__", mangled), text)

    entry_name = ir.entry_name.replace("8__main__", mangled)
    return dataclasses.replace(ir, modules=tuple(map(rename, ir.modules)), entry_name=entry_name)
