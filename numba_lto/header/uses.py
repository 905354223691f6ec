"""The C++ that each statement of a kernel stands for, if its operands come from a header."""

import abc
import copy
import dataclasses
import enum
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..host import header as public
from ..host.header import Class, Entity, Function, Header
from . import dtypes, expressions, layouts, values
from .calls import Call, Resolved, Result
from .dialect import CxxType, Dialect, Method, Path
from .queries import Answer
from .resolution import RefusalError
from .values import Address, Braced, Enum, Named, Object, Pointer, Scalar, Unknown, Vector, View

BUILTINS = (public.view, public.shared, copy.copy)
"""The Python functions that a kernel can call for objects."""
_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "mod": "%"}
_BINARY |= {"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_BINARY |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_TRUTH = "static_cast<bool>($0)"
_IDENTITY = (
    "__nl_h::__nl_address($0) == __nl_h::__nl_address($1)",
    "__nl_h::__nl_raw($0) == __nl_h::__nl_raw($1)",
    "false",
)


class Effect(enum.Enum):
    """Says what a step may do to the objects that it gets."""

    FUNCTION = "changes those that it does not take as const, and may compare their addresses"
    OPERATOR = "changes those that it does not take as const"
    METHOD = "changes the first too"
    SETTING = "gives a number to a field of the first"
    IN_PLACE = "changes the first, which is also its result"
    ASSIGNMENT = "gives the last new contents"
    IDENTITY = "compares their addresses"
    FIELD = "reads a part of the first"
    ELEMENT = "finds an object in an array or in shared memory"
    ALIAS = "gives its operand, or None, with no C++"
    PACK = "makes a tuple, with no C++"


class Operand(NamedTuple):
    variable: Any
    """It is None for the result of the step before."""
    path: Path = ()


class Argument(NamedTuple):
    value: values.Value
    operands: list[Operand]
    """There is one for each leaf of the value."""


_Place = tuple[Effect, Header, str, list[Argument], str]
"""A field or an element, with its C++ text, the arguments of that, and its title."""


@dataclasses.dataclass(eq=False)
class Step:
    effect: Effect
    kind: Any
    """The host's type of the result."""
    operands: list[Operand]
    header: Any = None
    found: Resolved | None = None
    site: tuple[object, ...] = ()
    """It sets apart a wrapper that has a shared variable. Lowering makes it unique."""

    @property
    def changed(self) -> int | None:
        """Return the position of the operand that counts as changed, however C++ takes it."""
        if self.effect is Effect.ASSIGNMENT:
            return len(self.operands) - 1
        return 0 if self.effect in (Effect.METHOD, Effect.SETTING, Effect.IN_PLACE) else None


class Uses(abc.ABC):
    """Turns statements into steps. It returns no steps for a statement that is the host's."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self._types = dialect, dialect.types

    @abc.abstractmethod
    def type_of(self, variable: Any) -> Any: ...

    @abc.abstractmethod
    def is_called(self, variable: Any) -> bool: ...

    @abc.abstractmethod
    def extents(self, variable: Any) -> tuple[int, ...]:
        """Return the constant shape with which a local or shared array was made, if any."""

    @abc.abstractmethod
    def alignments(self, variable: Any) -> list[int]:
        """Return the alignment of each local or shared array that a variable may be a part of."""

    @abc.abstractmethod
    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved: ...

    @abc.abstractmethod
    def layout(self, header: Header, value: Named) -> Answer | None: ...

    def _meaning(self, variable: Any) -> Any:
        return getattr(self.type_of(variable), "meaning", None)

    def steps(self, statement: Any) -> list[Step]:
        match type(statement).__name__:
            case "SetAttr" if self._meaning(statement.target):
                field = self._field(statement.target, statement.attr)
                return self._assignment(field, statement.value)
            case "SetItem" | "StaticSetItem" if self._meaning(statement.target):
                index = getattr(statement, "index_var", statement.index)
                return self._assignment(self._item(statement.target, index), statement.value)
            case "Assign" if step := self._expression(statement.target, statement.value):
                return step if isinstance(step, list) else [step]
        return []

    def _expression(self, target: Any, expression: Any) -> Step | list[Step] | None:
        match getattr(expression, "op", None):
            case "call":
                return self._call(expression)
            case "getattr":
                return self._attribute(target, expression.value, expression.attr)
            case "getitem" if self._meaning(expression.value):
                return self._place(self._item(expression.value, expression.index))
            case "static_getitem" if self._meaning(expression.value):
                return self._place(self._item(expression.value, expression.index_var))
            case "unary":
                return self._operator(expression.fn.__name__, [expression.value])
            case "binop":
                return self._operator(expression.fn.__name__, [expression.lhs, expression.rhs])
            case "inplace_binop":
                operands = [expression.lhs, expression.rhs]
                return self._operator(expression.immutable_fn.__name__, operands, is_in_place=True)
        return None

    def _argument(self, header: Header, variable: Any, path: Path = ()) -> Argument:
        kind = self.type_of(variable)
        for index in path:
            kind = kind[index]
        if isinstance(kind, self._types.BaseTuple):
            items = [self._argument(header, variable, (*path, n)) for n in range(len(kind))]
            return Argument(Braced(tuple(item.value for item in items)), _operands(items))
        kind = kind.meaning.owner if isinstance(getattr(kind, "meaning", None), Method) else kind
        value = self.dialect.to_cxx(kind)
        named = getattr(value, "element", value)
        if isinstance(named, Unknown) and kind.header != header:
            value = Scalar("float32")
        elif isinstance(named, Named) and kind.header != header:
            self._check_same_class(named, kind.header, header)
        elif isinstance(kind, self._types.Array) and isinstance(value, Pointer) and not path:
            extents = self.extents(variable) if value.target else ()
            value = dataclasses.replace(value, extents=extents)
        return Argument(value, [Operand(variable, (*path, 0) if isinstance(value, View) else path)])

    def _check_same_class(self, value: Named, home: Header, other: Header) -> None:
        layout = self.layout(other, value)
        if layout and (not layout.text or layouts.traits(layout.text) != value.traits):
            problem = "has another layout in" if layout.text else "is not defined in"
            raise RefusalError(
                f"{value.name} of {home!r} {problem} {other!r}. Take the class from that header, "
                "or pass its fields."
            )

    def _step(
        self, effect: Effect, header: Header, call: Call, arguments: Sequence[Argument], title: str
    ) -> Step:
        """Return the step for a call, which has no arguments yet."""
        call = dataclasses.replace(call, arguments=tuple(each.value for each in arguments))
        found = self.resolve(header, call, title, effect)
        kind = self.dialect.to_numba(header, found.result.value)
        return Step(effect, kind, _operands(arguments), header, found)

    def _call(self, expression: Any) -> Step | list[Step] | None:
        callee, given = self.type_of(expression.func), expression.args
        if not isinstance(callee, CxxType):
            key = getattr(callee, "typing_key", None)
            if key is len and given and isinstance(self._meaning(given[0]), View):
                return Step(Effect.ALIAS, self._types.int64, [Operand(given[0], (1,))])
            return self._operator("truth", given) if key is bool else None
        meaning, header = callee.meaning, callee.header
        if any(meaning is builtin for builtin in BUILTINS):
            return self._builtin(meaning, expression)
        if expression.kws:
            raise RefusalError(f"C++ has no keyword arguments. Pass those of {callee} by position.")
        arguments = [self._argument(header, variable) for variable in given]
        if expression.vararg is not None:
            count = len(self.type_of(expression.vararg))
            arguments += (self._argument(header, expression.vararg, (n,)) for n in range(count))
        shown = _shown(arguments)
        if isinstance(meaning, Entity):
            call, title = _entity_call(meaning, arguments), f"{meaning.text}({shown})"
            if call.is_users_text:
                title = f"{meaning.text} with the arguments ({shown})"
            return self._step(Effect.FUNCTION, header, call, arguments, title)
        owner = self._argument(header, expression.func)
        name = meaning.name if isinstance(meaning, Method) else "operator()"
        text = _member(owner.value, name) if isinstance(meaning, Method) else "$0"
        call = Call(_by_name(text, arguments, start=1), ())
        title = f"{values.describe(owner.value)}::{name}({shown})"
        return self._step(Effect.METHOD, header, call, [owner, *arguments], title)

    def _attribute(self, target: Any, owner: Any, name: str) -> Step | None:
        kind, meaning = self.type_of(owner), self._meaning(owner)
        if isinstance(kind, self._types.Module):
            found = getattr(kind.pymod, name, None)
            if isinstance(found, Entity):
                return Step(Effect.ALIAS, self.dialect.cxx(found.header, found), [])
            builtin = self.builtin_type(found)
            return builtin and Step(Effect.ALIAS, builtin, [])
        if isinstance(meaning, Class):
            member = f"{meaning.text}::{name}"
            if self.is_called(target):
                function = Function(kind.header, member)
                return Step(Effect.ALIAS, self.dialect.cxx(kind.header, function), [])
            return self._step(Effect.FUNCTION, kind.header, Call((member,), ()), [], member)
        if isinstance(meaning, View) and name == "shape":
            extents = [Operand(owner, (axis + 1,)) for axis in range(meaning.ndim)]
            return Step(Effect.PACK, self._types.UniTuple(self._types.int64, meaning.ndim), extents)
        if not isinstance(meaning, Object | Address | Unknown):
            return None
        if self.is_called(target):
            method = self.dialect.cxx(kind.header, Method(kind, name))
            return Step(Effect.ALIAS, method, [Operand(owner)])
        return self._place(self._field(owner, name))

    def builtin_type(self, value: Any) -> Any:
        """Return the type of one of `BUILTINS`, unless the program has extended that itself."""
        is_builtin = any(value is builtin for builtin in BUILTINS)
        if is_builtin and self.dialect.target.typing_context._lookup_global(value) is None:
            return self.dialect.cxx(None, value)
        return None

    def _field(self, owner: Any, name: str) -> _Place:
        header = self.type_of(owner).header
        argument = self._argument(header, owner)
        if isinstance(argument.value, Vector):
            raise RefusalError("The parts of a vector cannot be set. Assign a whole one.")
        title = f"the field {values.describe(argument.value)}::{name}"
        return Effect.FIELD, header, _member(argument.value, name), [argument], title

    def _item(self, owner: Any, index: Any) -> _Place:
        header = self.type_of(owner).header
        base, indexes = self._argument(header, owner), [self._argument(header, index)]
        title = f"({values.describe(base.value)})[{_shown(indexes)}]"
        if not isinstance(base.value, View):
            effect = Effect.ELEMENT if isinstance(base.value, Pointer | Address) else Effect.METHOD
            return effect, header, "$0[$1]", [base, *indexes], title
        if isinstance(indexes[0].value, Braced):
            indexes = [self._argument(header, index, (n,)) for n in range(len(self.type_of(index)))]
        ndim = base.value.ndim
        is_integer = (
            isinstance(v, Scalar | Enum | Unknown) and not values.is_float(v) for v, _ in indexes
        )
        if len(indexes) != ndim or not all(is_integer):
            raise RefusalError(f"Cannot use {title}. This view takes {ndim} integers as its index.")
        extents = [Argument(Scalar("int64"), [Operand(owner, (axis + 1,))]) for axis in range(ndim)]
        offset = "0"
        for axis in range(1, ndim + 1):
            offset = f"({offset}) * ${axis} + __nl_h::__nl_wrapped(${axis + ndim}, ${axis})"
        return Effect.ELEMENT, header, f"$0[{offset}]", [base, *extents, *indexes], title

    def _place(self, where: _Place) -> Step:
        effect, header, text, arguments, title = where
        return self._step(effect, header, Call((text,), ()), arguments, title)

    def _assignment(self, where: _Place, source: Any) -> list[Step]:
        (effect, header, text, arguments, title), place = where, self._place(where)
        assert place.found
        old, new, last = place.found.result, self._argument(header, source), len(arguments)
        is_number = isinstance(old.value, Scalar | Enum)
        if is_number and values.is_float(new.value) and not values.is_float(old.value):
            raise RefusalError(f"A float cannot fill {title}. If that is meant, write int(x).")
        if not old.is_lvalue and _is_no_proxy(old.value, new.value):
            raise RefusalError(
                f"{title} is a copy, so assigning to it would change nothing. Set a field, or use "
                "a method or an operator[] that returns a reference."
            )
        forms = [f"void({text} = ${last})"]
        if not isinstance(new.value, Braced):
            forms.append(f"void({text} = __nl_h::__nl_converted<decltype({text})>(${last}))")
        title = f"{_shown([new])} to set {title}"
        effect = Effect.SETTING if is_number and effect is Effect.FIELD else Effect.METHOD
        step = self._step(effect, header, Call(tuple(forms), ()), [*arguments, new], title)
        if not (old.is_reference and isinstance(old.value, Object) and step.found):
            return [step]
        # The place is found first, so that the names for its old contents can be given a copy.
        call = step.found.call
        form = call.forms[0].replace(text, f"${last + 1}")
        call = dataclasses.replace(call, forms=(form,), arguments=(*call.arguments, old.value))
        operands, found = [*step.operands, Operand(None)], Resolved(call, Result(None))
        return [place, Step(Effect.ASSIGNMENT, step.kind, operands, header, found)]

    def _operator(
        self, name: str, given: Sequence[Any], *, is_in_place: bool = False
    ) -> Step | None:
        kinds = [self.type_of(variable) for variable in given]
        ours = [k for k in kinds if isinstance(k, CxxType) and not isinstance(k.meaning, Enum)]
        if not ours:
            return None
        header = min(ours, key=lambda kind: isinstance(kind.meaning, Unknown)).header
        effect, default, sign = Effect.OPERATOR, 0, _BINARY.get(name) or _UNARY.get(name)
        if name in ("truth", "not_"):
            effect, forms, sign = Effect.METHOD, ["!" * (name == "not_") + _TRUTH], "the truth of"
        elif name in ("is_", "is_not"):
            effect, sign = Effect.IDENTITY, "is"
            forms = [f"{'!' * (name == 'is_not')}({form})" for form in _IDENTITY]
        elif sign:
            text = f"$0 {sign} $1" if len(given) == 2 else f"{sign}$0"
            # Eigen's operators compute nothing, and return what refers to their operands.
            forms, default = [f"typename decltype({text})::PlainObject({text})", text], 1
        else:
            return None
        arguments = [self._argument(header, variable) for variable in given]
        changing = f"void($0 {sign}= $1), $0"
        if is_in_place:  # Python would change the object, so a const one must not be replaced
            is_const = isinstance(arguments[0].value, Object) and arguments[0].value.is_const
            forms, default = [changing, *([] if is_const else forms)], 0
        shown = [values.describe(each.value) for each in arguments]
        title = " ".join([*shown[:-1], f"{sign}{'=' * is_in_place}", shown[-1]])
        step = self._step(effect, header, Call(tuple(forms), (), default=default), arguments, title)
        if step.found and step.found.call.forms == (changing,):
            step.effect = Effect.IN_PLACE
        return step

    def _builtin(self, function: Any, expression: Any) -> Step | list[Step]:
        try:
            bound = inspect.signature(function).bind(*expression.args, **dict(expression.kws))
        except TypeError as error:
            raise RefusalError(f"{function.__name__}(): {error}.") from None
        given = list(bound.arguments.values())
        if function is not copy.copy:
            return self._view(*given) if function is public.view else self._shared(*given)
        if not isinstance(self._meaning(given[0]), Object | Unknown):
            raise RefusalError(f"copy.copy takes a C++ object, and not {self.type_of(given[0])}.")
        header = self.type_of(given[0]).header
        arguments = [self._argument(header, given[0])]
        call = Call(("decltype($0)($0)",), (), is_construction=True)
        title = f"a copy of {_shown(arguments)}"
        return self._step(Effect.OPERATOR, header, call, arguments, title)

    def _class(self, variable: Any) -> tuple[Header, Object | Unknown]:
        if isinstance(entity := self._meaning(variable), Class):
            call = Call((f"*(__nl_h::__nl_is<{entity.text}>*)0",), ())
            value = self.resolve(entity.header, call, entity.text, Effect.ELEMENT).result.value
            if isinstance(value, Object | Unknown):
                return entity.header, value
        raise RefusalError(f"{self.type_of(variable)} is not a class from Header.type.")

    def _view(self, array: Any, cls: Any) -> Step:
        (header, element), kind = self._class(cls), self.type_of(array)
        if not (isinstance(kind, self._types.Array) and kind.layout == "C" and kind.ndim):
            raise RefusalError(f"numba_lto.view takes a C-contiguous array, and not {kind}.")
        if isinstance(element, Object):
            layout = self.layout(header, element)
            found = self.dialect.module("np.numpy_support").as_dtype(kind.dtype)
            if layout and not dtypes.fits(found, layout.text):
                raise RefusalError(
                    f"An array of {found} does not have the layout of {element.name}. Make the "
                    "array with the class's dtype."
                )
            if any(each < element.alignment for each in self.alignments(array)):
                raise RefusalError(
                    f"A local or shared array is not aligned for {element.name}. Make it with "
                    f"alignment={max(element.alignment, 8)}, or use numba_lto.shared."
                )
            element = dataclasses.replace(element, is_const=element.is_const or not kind.mutable)
        view = self.dialect.cxx(header, View(element, kind.ndim))
        return Step(Effect.PACK, view, [Operand(array)])

    def _shared(self, cls: Any, count: Any = None) -> list[Step]:
        header, element = self._class(cls)
        is_single = count is None or isinstance(self.type_of(count), self._types.NoneType)
        number = 1 if is_single else getattr(self.type_of(count), "literal_value", None)
        if type(number) is not int or number < 1:
            raise RefusalError("The number of shared objects must be a positive integer constant.")
        name = element.spelling
        room = f"__shared__ __align__(alignof({name})) char __nl_room[sizeof({name}) * {number}ull]"
        text = f"*(__nl_h::__nl_is<{name}>*)[] {{ {room}; return (void*)__nl_room; }}()"
        found = Resolved(Call((text,), ()), Result(element, name, is_reference=True))
        first = Step(Effect.ELEMENT, self.dialect.cxx(header, element), [], header, found, (cls,))
        if is_single:
            return [first]
        view = self.dialect.cxx(header, View(element, 1))
        return [first, Step(Effect.PACK, view, [Operand(None), Operand(count)])]


def _operands(arguments: Sequence[Argument]) -> list[Operand]:
    return [operand for argument in arguments for operand in argument.operands]


def _is_no_proxy(old: object, new: values.Value) -> bool:
    """Tell whether an assignment to such a temporary can change only the temporary."""
    if not isinstance(old, Object):
        return isinstance(old, Vector | values.Complex)
    is_alike = isinstance(new, Braced) or getattr(new, "name", None) == old.name
    return is_alike and bool(old.traits.digest) and not old.traits.targets


def _shown(arguments: Sequence[Argument]) -> str:
    return ", ".join(values.describe(argument.value) for argument in arguments)


def _member(owner: values.Value, name: str) -> str:
    return f"$0{'->' if isinstance(owner, Address) else '.'}{name}"


def _by_name(callee: str, arguments: Sequence[Argument], start: int = 0) -> tuple[str, ...]:
    """Return the forms of a call. An object goes as it is if it can, and otherwise by address.

    They do not depend on the types, which are not all known while looking ahead.
    """
    names = [f"${index + start}" for index in range(len(arguments))]
    single = [n for n, each in zip(names, arguments, strict=True) if type(each.value) is not Braced]

    def form(changed: Sequence[str], function: str) -> str:
        listed = (f"__nl_h::__nl_{function}({name})" if name in changed else name for name in names)
        return f"{callee}({', '.join(listed)})"

    pointed = [*([name] for name in reversed(single[-4:])), single]
    forms = [form([], ""), *(form(each, "pointed") for each in pointed), form(single, "loose")]
    return tuple(dict.fromkeys(forms))


def _entity_call(entity: Entity, arguments: Sequence[Argument]) -> Call:
    has_leaves = bool(_operands(arguments))
    if isinstance(entity, Class):
        first, *others = _by_name(entity.text, arguments)
        braced = f"{entity.text}{{{', '.join(f'${n}' for n in range(len(arguments)))}}}"
        forms = (first, braced, *others) if has_leaves else (first,)
        return Call(forms, (), is_construction=True, default=int(has_leaves))
    if expressions.is_name(entity.text):
        return Call(_by_name(entity.text, arguments), ())
    if (count := expressions.argument_count(entity.text)) != len(arguments):
        raise RefusalError(
            f"The C++ expression {entity.text} takes {count} argument{'s' * (count != 1)}, and got "
            f"{len(arguments)}. They are written $0, $1 and so on."
        )
    return Call((entity.text,), (), is_users_text=True)
