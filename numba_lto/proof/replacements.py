"""What a program has replaced in a host's modules, classes and objects, or added to them."""

import builtins
import functools
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType

from . import harmless
from .provenance import MISSING, UNKNOWN, Holder, Provenance, is_hosts
from .values import Unprovable

# A target makes these when it is first asked for them.
_CONTEXTS = ("_typingctx", "_targetctx")
_PATCHING = "numba_lto.host.patching"


def find(provenance: Provenance, config: ModuleType) -> dict[str, object]:
    """Return each foreign value by the name of its place. The settings in `config` are left out."""
    changes = list(_changes(provenance, config))
    replacing = {id(value) for _, original, value in changes if original is not UNKNOWN}
    # Which modules have copied a replacement depends on which of them have been imported.
    found = {
        name: value
        for name, original, value in changes
        if original is not UNKNOWN or id(value) not in replacing
    }
    for definition in provenance.edited_definitions():
        name = f"{definition.__module__}.{definition.__qualname__}"
        found[name] = Unprovable("an edit in place", "Put a new definition in its place")
    if module := provenance.unseen:
        what = "possible, since that module was imported before numba_lto"
        found[f"anything in {module}"] = Unprovable(what, "Import numba_lto first")
    return dict(sorted(found.items()))


def _changes(provenance: Provenance, config: ModuleType) -> Iterator[tuple[str, object, object]]:
    for holder in provenance.changed_namespaces():
        for key, original in holder.originals.copy().items():
            value = _unhooked(holder.held.get(key, MISSING))
            is_setting = holder.value is config and str(key).isupper()
            if not (is_setting or _is_harmless(holder, key, _unhooked(original), value)):
                yield holder.name_of(key), original, value if isinstance(key, str) else (key, value)


def _is_harmless(holder: Holder, key: object, original: object, value: object) -> bool:
    owner = holder.value
    if value is original or not isinstance(key, str):
        return value is original
    if isinstance(owner, ModuleType):
        child = sys.modules.get(f"{owner.__name__}.{key}")
        if value is child:  # importing a module puts it into its package
            return original is MISSING or is_hosts(child)
        if child is not None and original is MISSING:
            return False
        if original is MISSING:  # code must name it to use it, and a proof reads what code names
            return key not in vars(builtins)
        # A package only passes on such a name as `cuda.to_device`.
        home = original.__module__ if isinstance(original, FunctionType | type) else ""
        return home in harmless.MODULES and "__path__" in vars(owner)
    if isinstance(owner, type):  # a hook on an inherited method adds it to the subclass
        bases = (vars(base) for base in owner.__mro__[1:])
        inherited = _unhooked(next((each[key] for each in bases if key in each), MISSING))
        return all(each is MISSING or each is inherited for each in (original, value))
    is_cached = isinstance(getattr(type(owner), key, None), functools.cached_property)
    return (is_cached and original is MISSING) or (key in _CONTEXTS and original is None)


def _unhooked(value: object) -> object:
    """Return what one of numba_lto's hooks stands in for, or else the value."""
    if type(value) is FunctionType and value.__globals__.get("__name__") == _PATCHING:
        return vars(value)["__wrapped__"]
    return value
