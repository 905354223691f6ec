"""numba-cuda-mlir's side of the source tier: a kernel's proof, and its entry."""

import json
from collections.abc import Iterator

from numba_cuda_mlir._whole_function_planners import _planner_registry
from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core import config
from numba_cuda_mlir.numba_cuda.cudadrv import linkable_code

from ...cache import keys
from ...cache.entry import REPEATABLE, Entry
from ...header import seams
from ...pipeline.request import Declaration
from ...proof.fingerprint import Fingerprint
from ...proof.numba_rules import refuse_dumps
from ...proof.values import Unprovable
from ..link_items import link_list
from ..numba_core.stored_links import StoredLinks
from . import callees, lowering, targets
from .lowering import Lowered
from .proof_rules import HISTORY, link_kind
from .spec import Spec

METADATA_NAMES = "numba_lto_names"
"""Under this name, a hit's metadata lists all that the front end would have put there."""


def prove(spec: Spec) -> Fingerprint:
    refuse_dumps(config)
    if _planner_registry._planners:
        raise Unprovable("a whole-function planner is registered", "Register it only where needed")
    fingerprint = HISTORY.prove(spec.dispatcher, spec.argtypes)
    later = [spec.options.get(name) for name in ("chip", "lto", "__launch_config__")]
    fingerprint.launch_options = repr((later, [*map(link_kind, spec.link_items)]))
    fingerprint.conditions = seams.conditions(targets.TOOLKIT, spec.request, fingerprint.externs)
    return fingerprint


def _declared_items(spec: Spec, fingerprint: Fingerprint) -> Iterator[object]:
    """Yield the items that an entry names by their place, so that they are read anew."""
    yield from spec.link_items
    for callee in fingerprint.dispatchers[1:]:
        yield from link_list(callee.targetoptions.get("link"))
    for extern in fingerprint.externs:
        yield from link_list(extern.link) if isinstance(extern, ExternFunction) else ()


def to_entry(spec: Spec, lowered: Lowered, fingerprint: Fingerprint) -> Entry:
    fresh = lowered.fresh
    assert fresh
    if any(getattr(option, "required", False) for option in spec.options.values()):
        raise Unprovable("it depends on its launch configuration", "Pass that as an argument")
    if fresh.library.referenced_objects or fresh.signature.return_type != types.none:
        raise Unprovable("it captures a device array, or returns a value", "Use an argument")
    traces = callees.needs_of(fresh.metadata["linker"]).traces
    notes = HISTORY.notes_for(fingerprint, traces, spec.request.target.arch)
    declared, links = [*_declared_items(spec, fingerprint)], StoredLinks(linkable_code, fingerprint)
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


def from_entry(spec: Spec, entry: Entry, fingerprint: Fingerprint) -> Lowered:
    is_ltoir, metadata, options, needs_runtime, places, declarations = json.loads(entry.blobs[0])
    declared = [*_declared_items(spec, fingerprint)]
    links = StoredLinks(linkable_code, fingerprint, entry.blobs[2:])
    found = [declared[p] if isinstance(p, int) else links.load([p])[0] for g in places for p in g]
    items = [item for index, item in enumerate(found) if item not in found[:index]]
    if units := seams.stored_units(entry, fingerprint.externs):
        items += units.links
    given = spec.argtypes, spec.options, spec.request.target.arch
    return Lowered(
        *(entry.blobs[1], is_ltoir, metadata, options, items, needs_runtime),
        [*map(Declaration.from_json, declarations)],
        skipped=HISTORY.skip(
            fingerprint,
            entry.notes,
            lowering.load,
            lambda function: lowering.lower(function, *given),
        ),
    )
