"""A function's inferred return type, as the source tier stores it for ``cuda.compile``.

Classes and extension types are found again among the objects that the fingerprint reached, so
reading an entry imports nothing.
"""

from numba.cuda import types

from ...errors import SettingError
from ...proof.fingerprint import Fingerprint
from ...proof.values import Unprovable
from ..numba_core.type_text import TypeText

TYPES = TypeText("numba.cuda")


def to_json(kind: types.Type, fingerprint: Fingerprint) -> object:
    try:
        described = _describe(kind, fingerprint)
        if from_json(described, fingerprint) == kind:
            return described
    except (SettingError, LookupError):
        pass
    raise Unprovable(f"its return type, {kind}, cannot be stored", "Give it in the signature")


def _describe(kind: types.Type, fingerprint: Fingerprint) -> object:
    if type(kind) in (types.IntegerLiteral, types.BooleanLiteral, types.StringLiteral):
        return ["literal", kind.literal_value]
    if type(kind) is types.Optional:
        return ["optional", _describe(kind.type, fingerprint)]
    if isinstance(kind, types.BaseTuple):
        name = kind.instance_class.__qualname__ if isinstance(kind, types.BaseNamedTuple) else None
        return ["members", name, [_describe(member, fingerprint) for member in kind]]
    if isinstance(kind, types.EnumMember):
        is_int = isinstance(kind, types.IntEnumMember)
        return ["member", kind.instance_class.__qualname__, str(kind.dtype), is_int]
    if getattr(types, str(kind), None) is not kind and _named(str(kind), fingerprint) == {kind}:
        return ["reached", str(kind)]
    if isinstance(getattr(kind, "dtype", None), types.BaseTuple | types.EnumMember):
        raise LookupError  # `TYPES` would import their classes
    return TYPES.to_json(kind)


def from_json(described: object, fingerprint: Fingerprint) -> types.Type:
    match described:
        case ["literal", value]:
            return types.literal(value)
        case ["optional", inner]:
            return types.Optional(from_json(inner, fingerprint))
        case ["members", str() | None as name, list(members)]:
            members = [from_json(member, fingerprint) for member in members]
            return types.BaseTuple.from_types(members, name and _only(name, fingerprint))
        case ["member", str(name), dtype, is_int]:
            member = types.IntEnumMember if is_int else types.EnumMember
            return member(_only(name, fingerprint), TYPES.from_json(dtype))
        case ["reached", str(name)]:
            return _only(name, fingerprint)
    return TYPES.from_json(described)


def _named(name: str, fingerprint: Fingerprint) -> set[object]:
    return {
        value
        for value in fingerprint.reached.values()
        if (isinstance(value, type) and value.__qualname__ == name)
        or (isinstance(value, types.Type) and str(value) == name)
    }


def _only(name: str, fingerprint: Fingerprint) -> object:
    found = _named(name, fingerprint)
    if len(found) != 1:
        raise LookupError(name)
    return found.pop()
