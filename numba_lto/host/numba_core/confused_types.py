"""Classes of types whose ``key`` leaves out some of their data.

Numba keeps one type for each key. So an extension that makes such a type can get the data of an
earlier kernel's, and a hit on that kernel would have left none. The cache remembers the class, so
that no kernel with it hits again.
"""

import contextlib
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import cast

from ... import _startup
from ...kernels import vouched_entries
from ...proof import bytecode
from ...proof.fingerprint import Fingerprint
from ...proof.values import Unprovable
from . import tracing

_LIBRARIES = {*_startup.PACKAGES, "numba_lto"}
_confused = weakref.WeakSet[type]()


def intern(stock: Callable[[type, object], object], cls: type, made: object) -> object:
    """Note the class if the front end gets an earlier type that holds other data than `made`."""
    kept = stock(cls, made)
    if kept is made or cls.__module__.partition(".")[0] in _LIBRARIES or not tracing.running():
        return kept
    if not all(_is_same(vars(kept).get(name), item) for name, item in vars(made).items()):
        _confused.add(cls)
    return kept


def _is_same(old: object, new: object) -> bool:
    with contextlib.suppress(Exception):  # arrays in a list cannot be compared
        return old is new or ((old == new) is True and repr(old) == repr(new))
    return False


def check(proof: Fingerprint) -> None:
    """Raise `Unprovable` if the kernel reaches such a class, unless a key stands for its data."""
    if proof.is_vouched:
        return
    for cls in proof.reached.values():
        is_type = issubclass(type(cls), type) and proof.rules.is_type_class(cast(type, cls))
        if is_type and not proof.rules.library.has_module(cls.__module__):
            _check_class(cast(type, cls))


def _check_class(cls: type) -> None:
    # The name has the code of its methods, so that a mended class hits again.
    members = (each.fget if type(each) is property else each for each in vars(cls).values())
    codes = [bytecode.digest(each.__code__) for each in members if type(each) is FunctionType]
    name = f"the type {cls.__qualname__} {codes}"
    if cls in _confused:
        vouched_entries.note_changed_key(name)
    if cls in _confused or vouched_entries.has_changed([name]):
        what = f"two of {cls.__qualname__}'s types have had one key and different data"
        raise Unprovable(what, "Put all of its data into its key")
