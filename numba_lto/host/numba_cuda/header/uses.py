"""The C++ that each use of a header in Python stands for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numba.cuda import types
from numba.cuda.core import ir
from numba.cuda.core.errors import TypingError
from numba.cuda.core.typeinfer import TypeInferer

from ....header import expressions, values
from ....header.calls import Call
from ...header import Class, Entity, Header
from . import conversions
from .objects import ObjectType


class Use(NamedTuple):
    header: Header
    forms: list[Call]
    """The ways to write it, the best first."""
    title: str


def _arguments(
    name: str, argument_types: Sequence[types.Type], keywords: Mapping[str, object]
) -> tuple[tuple[values.Value, ...], str]:
    if keywords:
        raise TypingError(f"C++ has no keyword arguments. Pass those of {name} by position.")
    arguments = tuple(map(conversions.to_cxx, argument_types))
    return arguments, ", ".join(map(values.describe, arguments))


def _by_name(callee: str, arguments: tuple[values.Value, ...], start: int = 0) -> list[Call]:
    """An object goes by value or reference if it can, and otherwise by its address."""
    numbered = list(enumerate(arguments))[start:]
    addresses = ", ".join(f"{'&' * isinstance(v, values.Object)}${i}" for i, v in numbered)
    lists = dict.fromkeys([expressions.placeholders(len(arguments), start), addresses])
    return [Call(f"{callee}({listed})", arguments) for listed in lists]


def call(
    entity: Entity, argument_types: Sequence[types.Type], keywords: Mapping[str, object]
) -> Use:
    arguments, shown = _arguments(entity.text, argument_types, keywords)
    title = f"{entity.text}({shown})"
    if isinstance(entity, Class):
        braced = Call(f"{entity.text}{{{expressions.placeholders(len(arguments))}}}", arguments)
        first, *others = _by_name(entity.text, arguments)
        return Use(entity.header, [first, braced, *others], title)
    if expressions.is_name(entity.text):
        return Use(entity.header, _by_name(entity.text, arguments), title)
    if (count := expressions.argument_count(entity.text)) != len(arguments):
        raise TypingError(
            f"The C++ expression {entity.text} takes {count} argument{'s' * (count != 1)}, and got "
            f"{len(arguments)}. They are written $0, $1 and so on."
        )
    forms = [Call(entity.text, arguments, is_users_text=True)]
    return Use(entity.header, forms, f"{entity.text} with the arguments ({shown})")


def member_access(owner: ObjectType, name: str) -> str:
    return f"$0{'->' if owner.value.name.endswith('*') else '.'}{name}"


def method(
    owner: ObjectType,
    name: str,
    argument_types: Sequence[types.Type],
    keywords: Mapping[str, object],
) -> Use:
    arguments, shown = _arguments(name, argument_types, keywords)
    forms = _by_name(member_access(owner, name), (owner.value, *arguments), start=1)
    return Use(owner.header, forms, f"{owner.value.name}::{name}({shown})")


def field(owner: ObjectType, name: str) -> Use:
    forms = [Call(member_access(owner, name), (owner.value,))]
    return Use(owner.header, forms, f"the field {owner.value.name}::{name}")


def is_called(inferer: TypeInferer, owner: ObjectType, name: str) -> bool:
    """Whether the function that is being typed uses this attribute as a method."""
    function = inferer.func_ir
    for block in function.blocks.values():
        for expression in block.find_exprs("call"):
            try:
                callee = function.get_definition(expression.func)
            except KeyError:
                continue
            is_member = isinstance(callee, ir.expr_types) and callee.op == "getattr"
            is_it = is_member and callee.attr == name
            if is_it and inferer.typevars[callee.value.name].type == owner:
                return True
    return False
