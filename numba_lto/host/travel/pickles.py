"""Pickled kernels, such as those that Dask sends to its workers."""

import contextlib
import importlib
import pickle
import types
from collections.abc import Sequence
from typing import NamedTuple

from ...cache import keys
from ...errors import Error
from ...proof.registrations import Foreign, Reach
from ...proof.values import Unprovable
from ...proof.walk import Walk
from .. import hosts, switch
from .carrier import Carrier, Reduced, Registered
from .packing import Packer
from .unpacking import Unpacker

FORMAT = 2
_copies: dict[str, Sequence[object]] = {}
"""By the digest of their extensions, which are registered only once."""
_received: dict[tuple[object, ...], set[str]] = {}
"""The digests of the general extensions that pickles have brought, by what they are for."""


class General(NamedTuple):
    """An extension that is not only for a copied function, so other kernels get it too."""

    code: object
    kind: str
    operation: str
    classes: frozenset[object]
    """A class that travels is the same one in every pickle of its sender."""
    digest: str


def reduce(carrier: Carrier, kernel: object) -> Reduced | None:
    """Return None for a dispatcher of a class of its own."""
    if carrier.dispatcher(kernel, for_pickle=True) is None:
        return None
    needed, general, modules = _extensions(carrier, kernel)
    extensions: list[bytes] = []
    copies: list[object] = []
    if needed:
        packer = Packer(carrier)
        extensions.append(packer.dumps((carrier.entries(needed), general)))
        copies = [v for v in packer.met.values() if id(v) in packer.copied and callable(v)]
        extensions.append(packer.dumps(copies))
    packed = Packer(carrier, copies).dumps(kernel)
    return receive, (FORMAT, carrier.folder, sorted(modules), extensions, packed)


def _extensions(carrier: Carrier, kernel: object) -> tuple[list[Foreign], list[General], set[str]]:
    """Return those that the kernel could use, or in their place a module that registers them."""
    needed: list[Foreign] = []
    general: list[General] = []
    modules: set[str] = set()
    left, scout = list(carrier.rules.registrations()), Packer(carrier)
    if left:
        scout.dumps(kernel)
    while left:
        functions = (each for each in scout.met.values() if isinstance(each, types.FunctionType))
        reach = Reach(scout.met, [function.__code__ for function in functions], "")
        found = [foreign for foreign in left if reach.uses(foreign)]
        left = [foreign for foreign in left if foreign not in found] if found else []
        for foreign in found:
            entry = foreign.registration
            subjects = foreign.function, *foreign.classes, *(foreign.guards() or ())
            copied = [each for each in subjects if id(each) in scout.copied]
            if not copied and scout.can_import(foreign.module):
                modules.add(foreign.module)
            elif (digest := _digest(carrier, foreign)) or copied:
                needed.append(foreign)
                scout.dumps(entries := carrier.entries([foreign]))
                if all(isinstance(each, type) for each in copied):
                    digest = digest or keys.digest(Packer(carrier).dumps(entries))
                    place = entry.kind, foreign.operation, frozenset(copied)
                    general.append(General(entry.code, *place, digest))
    return needed, general, modules


def _digest(carrier: Carrier, foreign: Foreign) -> str | None:
    walk, entry = Walk(carrier.rules), foreign.registration
    try:
        walk.add("the extension", (entry.signature, entry.code), is_extension=True)
    except Unprovable:
        return None
    return keys.digest(*walk.parts.values())


def receive(
    version: int, folder: str, modules: Sequence[str], extensions: Sequence[bytes], kernel: bytes
) -> object:
    """Open a pickled kernel. Stored pickles name this function."""
    if version != FORMAT:
        raise pickle.UnpicklingError("This kernel was pickled by a newer numba_lto. Upgrade it.")
    switch.enable()
    carrier = hosts.load(folder).carrier
    for module in modules:
        with contextlib.suppress(ImportError):  # the kernel may well do without
            importlib.import_module(module)
    unpacker = Unpacker(carrier, _register(carrier, extensions) if extensions else ())
    found = unpacker.loads(kernel)
    unpacker.finish()
    return found


def _register(carrier: Carrier, extensions: Sequence[bytes]) -> Sequence[object]:
    """Return the functions and classes that came with the extensions."""
    with carrier.lock:
        if (digest := keys.digest(carrier.folder, *extensions)) not in _copies:
            unpacker = Unpacker(carrier)
            found, copies = map(unpacker.loads, extensions)
            carrier.install(_without_known(carrier, *found))
            unpacker.finish()
            _copies[digest] = copies
        return _copies[digest]


def _without_known(
    carrier: Carrier, entries: Sequence[Registered], general: Sequence[General]
) -> list[Registered]:
    known = set()
    for each in general:
        place = carrier.folder, each.kind, each.operation, each.classes
        digests = {other.digest for other in general if other[1:4] == each[1:4]}
        if not _received.setdefault(place, digests) <= digests:
            raise Error(
                f"An earlier kernel brought another extension of {each.operation or each.kind} "
                "to this process, and Numba would go on using it. Restart the process or worker."
            )
        _received[place] = digests
        rivals = (f for f in carrier.rules.registrations() if f.operation == each.operation)
        if not each.classes and any(_digest(carrier, rival) == each.digest for rival in rivals):
            known.add(id(each.code))
    return [entry for entry in entries if id(entry.code) not in known]
