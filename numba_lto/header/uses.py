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
from . import dtypes, expressions, values
from .calls import Call, Resolved
from .dialect import CxxType, Method, Path
from .queries import Answer
from .resolution import RefusalError
from .values import Address, Braced, Enum, Named, Object, Pointer, Scalar, Unknown, Vector, View
from .variables import Variables, operation

BUILTINS = (public.view, public.shared, copy.copy)
"""The Python functions that a kernel can call for objects."""
REPLACES = None, None
"""The demand that the callers of a function hold no object, since it replaces one."""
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


class Name(NamedTuple):
    """Names a variable, or an item in it if it is a tuple."""

    variable: str
    """In an operand, it is empty for the result of the step before."""
    path: Path = ()


class Argument(NamedTuple):
    value: values.Value
    operands: list[Name]
    """There is one for each leaf of the value."""


@dataclasses.dataclass(eq=False)
class Step:
    effect: Effect
    kind: Any
    """The host's type of the result."""
    operands: list[Name]
    header: Any = None
    found: Resolved | None = None
    arguments: Sequence[Argument] = ()
    title: str = ""
    site: object = ()
    """It sets apart a wrapper that has a shared variable. Lowering makes it unique."""
    demand: Any = None
    """It is `REPLACES`, or the type of the records that the step views and their class."""

    @property
    def changed(self) -> int | None:
        """Return the position of the operand that counts as changed, however C++ takes it."""
        if self.effect is Effect.ASSIGNMENT:
            return len(self.operands) - 1
        return 0 if self.effect in (Effect.METHOD, Effect.SETTING, Effect.IN_PLACE) else None


class Uses(Variables, abc.ABC):
    """Turns statements into steps."""

    @abc.abstractmethod
    def ask(self, header: Header, subjects: Sequence[Call | Named]) -> list[Answer]:
        """Answer as a header's `resolution.Oracle`."""

    @abc.abstractmethod
    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved: ...

    def _meaning(self, variable: Any) -> Any:
        return getattr(self.type_of(variable), "meaning", None)

    def steps(self, statement: Any) -> Step | list[Step] | None:
        """Return what a statement does, or None if that is the host's."""
        value: Any = getattr(statement, "value", None)
        match operation(statement):
            case "SetAttr" if self._meaning(statement.target):
                return self._assignment(self._field(statement.target, statement.attr), value)
            case "SetItem" | "StaticSetItem" if self._meaning(statement.target):
                index = getattr(statement, "index_var", statement.index)
                return self._assignment(self._item(statement.target, index), value)
            case "call":
                return self._call(value)
            case "getattr":
                return self._attribute(statement.target, value.value, value.attr)
            case "getitem" | "static_getitem" if self._meaning(value.value):
                return self._item(value.value, value._kws.get("index_var", value.index))
            case "unary" | "binop":
                return self._operator(value.fn.__name__, value.list_vars())
            case "inplace_binop":
                name = value.immutable_fn.__name__
                return self._operator(name, value.list_vars(), is_in_place=True)
        return None

    def _argument(self, header: Header, variable: Any, path: Path = ()) -> Argument:
        kind = self.type_of(variable)
        for index in path:
            kind = kind[index]
        if isinstance(kind, self._types.BaseTuple):
            items = [self._argument(header, variable, (*path, n)) for n in range(len(kind))]
            return Argument(Braced(tuple(item.value for item in items)), _operands(items))
        value = self.dialect.to_cxx(kind)
        named = getattr(value, "element", value)
        if isinstance(named, Unknown) and kind.header != header:
            value = Scalar("float32")
        elif isinstance(named, Named) and kind.header != header:
            layouts = [answer.text for answer in self.ask(header, [named])]
            if any(not text or values.traits(text) != named.traits for text in layouts):
                problem = "has another layout in" if all(layouts) else "is not defined in"
                raise RefusalError(
                    f"{named.name} of {kind.header!r} {problem} {header!r}. Take the class from "
                    "that header, or pass its fields."
                )
        elif isinstance(kind, self._types.Array) and isinstance(value, Pointer) and not path:
            extents = self.extents(variable) if value.target else ()
            value = dataclasses.replace(value, extents=extents)
        return Argument(value, [Name(variable.name, (*path, 0) if type(value) is View else path)])

    def _items(self, header: Header, variable: Any) -> list[Argument]:
        return [self._argument(header, variable, (n,)) for n in range(len(self.type_of(variable)))]

    def _step(
        self, effect: Effect, header: Header, call: Call, arguments: Sequence[Argument], title: str
    ) -> Step:
        """Return the step for a call, which has no arguments yet."""
        call = dataclasses.replace(call, arguments=tuple(each.value for each in arguments))
        found = self.resolve(header, call, title, effect)
        kind = self.dialect.to_numba(header, found.value)
        return Step(effect, kind, _operands(arguments), header, found, arguments, title)

    def _call(self, expression: Any) -> Step | list[Step] | None:
        callee, given = self.type_of(expression.func), expression.args
        if not isinstance(callee, CxxType):
            key = getattr(callee, "typing_key", None)
            if key is len and given and isinstance(self._meaning(given[0]), View):
                return Step(Effect.ALIAS, self._types.int64, [Name(given[0].name, (1,))])
            return self._operator("truth", given) if key is bool else None
        meaning, header = callee.meaning, callee.header
        if any(meaning is builtin for builtin in BUILTINS):
            return self._builtin(meaning, expression)
        if expression.kws:
            raise RefusalError(f"C++ has no keyword arguments. Pass those of {callee} by position.")
        arguments = [self._argument(header, variable) for variable in given]
        arguments += self._items(header, expression.vararg) if expression.vararg else []
        shown = _shown(arguments)
        if isinstance(meaning, Entity):
            call, title = _entity_call(meaning, arguments), f"{meaning.text}({shown})"
            if call.is_users_text:
                title = f"{meaning.text} with the arguments ({shown})"
            return self._step(Effect.FUNCTION, header, call, arguments, title)
        owner = self._argument(header, expression.func)
        name = meaning.name if isinstance(meaning, Method) else "operator()"
        text = _member(owner.value, name) if isinstance(meaning, Method) else "$0"
        call = Call(_by_name(text, arguments, start=1))
        title = f"{values.describe(owner.value)}::{name}({shown})"
        return self._step(Effect.METHOD, header, call, [owner, *arguments], title)

    def _attribute(self, target: Any, owner: Any, name: str) -> Step | None:
        kind, meaning = self.type_of(owner), self._meaning(owner)
        if isinstance(kind, self._types.Module):
            found = self.type_of_global(getattr(kind.pymod, name, None))
            return found and Step(Effect.ALIAS, found, [])
        if isinstance(meaning, Class):
            member = f"{meaning.text}::{name}"
            if self.is_called(target):
                return Step(Effect.ALIAS, self.type_of_global(Function(kind.header, member)), [])
            return self._step(Effect.FUNCTION, kind.header, Call((member,)), [], member)
        if isinstance(meaning, View) and name == "shape":
            extents = [Name(owner.name, (axis + 1,)) for axis in range(meaning.ndim)]
            return Step(Effect.PACK, self._types.UniTuple(self._types.int64, meaning.ndim), extents)
        if not isinstance(meaning, Object | Address | Unknown):
            return None
        if self.is_called(target):
            method = self.dialect.cxx(kind.header, Method(kind, name))
            return Step(Effect.ALIAS, method, [Name(owner.name)])
        return self._field(owner, name)

    def type_of_global(self, value: Any) -> Any:
        """Return the type of an entity, or of one of `BUILTINS` unless the program extends it."""
        if isinstance(value, Entity):
            return self.dialect.cxx(value.header, value)
        is_builtin = any(value is builtin for builtin in BUILTINS)
        if is_builtin and self.dialect.target.typing_context._lookup_global(value) is None:
            return self.dialect.cxx(None, value)
        return None

    def _field(self, owner: Any, name: str) -> Step:
        header = self.type_of(owner).header
        argument = self._argument(header, owner)
        if isinstance(argument.value, Vector):
            raise RefusalError("The parts of a vector cannot be set. Assign a whole one.")
        title = f"the field {values.describe(argument.value)}::{name}"
        call = Call((_member(argument.value, name),))
        return self._step(Effect.FIELD, header, call, [argument], title)

    def _item(self, owner: Any, index: Any) -> Step:
        header = self.type_of(owner).header
        base, indexes = self._argument(header, owner), [self._argument(header, index)]
        title = f"({values.describe(base.value)})[{_shown(indexes)}]"
        if not isinstance(base.value, View):
            effect = Effect.ELEMENT if isinstance(base.value, Pointer | Address) else Effect.METHOD
            return self._step(effect, header, Call(("$0[$1]",)), [base, *indexes], title)
        indexes = self._items(header, index) if isinstance(indexes[0].value, Braced) else indexes
        ndim = base.value.ndim
        is_integer = (
            isinstance(v, Scalar | Enum | Unknown) and not values.is_float(v) for v, _ in indexes
        )
        if len(indexes) != ndim or not all(is_integer):
            raise RefusalError(f"Cannot use {title}. This view takes {ndim} integers as its index.")
        extents = [Argument(Scalar("int64"), [Name(owner.name, (n + 1,))]) for n in range(ndim)]
        offset = "0"
        for axis in range(1, ndim + 1):
            offset = f"({offset}) * ${axis} + __nl_h::__nl_wrapped(${axis + ndim}, ${axis})"
        call = Call((f"$0[{offset}]",))
        return self._step(Effect.ELEMENT, header, call, [base, *extents, *indexes], title)

    def _assignment(self, place: Step, source: Any) -> Step | list[Step]:
        header, old, new = place.header, place.found, self._argument(place.header, source)
        assert old
        text, last, target = old.call.forms[0], len(place.arguments), place.title
        is_number = isinstance(old.value, Scalar | Enum)
        if is_number and values.is_float(new.value) and not values.is_float(old.value):
            raise RefusalError(f"A float cannot fill {target}. If that is meant, write int(x).")
        forms = [f"void({text} = ${last})"]
        if not isinstance(new.value, Braced):
            forms.append(f"void({text} = __nl_h::__nl_converted<decltype({text})>(${last}))")
        title = f"{_shown([new])} to set {target}"
        effect = Effect.SETTING if is_number and place.effect is Effect.FIELD else Effect.METHOD
        step = self._step(effect, header, Call(tuple(forms)), [*place.arguments, new], title)
        if not old.is_lvalue and self._is_no_proxy(header, old.value, new.value):
            raise RefusalError(
                f"{target} is a copy, so assigning to it would change nothing. Set a field, "
                "or use a method or an operator[] that returns a reference."
            )
        if not (old.is_reference and isinstance(old.value, Object) and step.found):
            return step
        # The place is found first, so that the names for its old contents can be given a copy.
        call = step.found.call
        form = call.forms[0].replace(text, f"${last + 1}")
        call = dataclasses.replace(call, forms=(form,), arguments=(*call.arguments, old.value))
        operands, found = [*step.operands, Name("")], Resolved(call)
        return [place, Step(Effect.ASSIGNMENT, step.kind, operands, header, found, demand=REPLACES)]

    def _is_no_proxy(self, header: Header, old: object, new: values.Value) -> bool:
        """Tell whether an assignment to such a temporary can change only the temporary."""
        if not isinstance(old, Object):
            return isinstance(old, Vector | values.Complex)
        # A proxy has a pointer, and an operator= of its own for what it is given.
        is_plain = "__is_trivially_assignable(decltype($0)&, decltype($0))"
        is_plain = is_plain if old.traits.targets else "true"
        text = f"__nl_h::__nl_only<{is_plain}>::__nl_type(__nl_h::__nl_fixed<decltype($0)>($1))"
        return bool(self.ask(header, [Call((text,), (old, new))])[0].text)

    def _operator(self, name: str, given: list[Any], *, is_in_place: bool = False) -> Step | None:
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
        step = self._step(effect, header, Call(tuple(forms), default=default), arguments, title)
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
        call = Call(("decltype($0)($0)",), is_construction=True)
        title = f"a copy of {_shown(arguments)}"
        return self._step(Effect.OPERATOR, header, call, arguments, title)

    def _class(self, variable: Any) -> tuple[Header, Object | Unknown]:
        if isinstance(entity := self._meaning(variable), Class):
            call = Call((f"*(__nl_h::__nl_is<{entity.text}>*)0",))
            value = self.resolve(entity.header, call, entity.text, Effect.ELEMENT).value
            if isinstance(value, Object | Unknown):
                return entity.header, value
        raise RefusalError(f"{self.type_of(variable)} is not a class from Header.type.")

    def _view(self, array: Any, cls: Any) -> Step:
        (header, element), kind = self._class(cls), self.type_of(array)
        if not (isinstance(kind, self._types.Array) and kind.layout == "C" and kind.ndim):
            raise RefusalError(f"numba_lto.view takes a C-contiguous array, and not {kind}.")
        if isinstance(element, Object):
            found = self.dialect.module("np.numpy_support").as_dtype(kind.dtype)
            if not all(dtypes.fits(found, layout.text) for layout in self.ask(header, [element])):
                raise RefusalError(
                    f"An array of {found} does not have the layout of {element.name}. Make the "
                    "array with the class's dtype."
                )
            element = dataclasses.replace(element, is_const=element.is_const or not kind.mutable)
        view = self.dialect.cxx(header, View(element, kind.ndim))
        return Step(Effect.PACK, view, [Name(array.name)], demand=(kind.dtype, element))

    def _shared(self, cls: Any, count: Any = None) -> list[Step]:
        header, element = self._class(cls)
        is_single = count is None or isinstance(self.type_of(count), self._types.NoneType)
        number = 1 if is_single else getattr(self.type_of(count), "literal_value", None)
        if type(number) is not int or number < 1:
            raise RefusalError("The number of shared objects must be a positive integer constant.")
        name = element.spelling
        room = f"__shared__ __align__(alignof({name})) char __nl_room[sizeof({name}) * {number}ull]"
        text = f"*(__nl_h::__nl_is<{name}>*)[] {{ {room}; return (void*)__nl_room; }}()"
        found = Resolved(Call((text,)), element, name, is_reference=True)
        first = Step(Effect.ELEMENT, self.dialect.cxx(header, element), [], header, found, site=cls)
        if is_single:
            return [first]
        view = self.dialect.cxx(header, View(element, 1))
        return [first, Step(Effect.PACK, view, [Name(""), Name(count.name)])]


def _operands(arguments: Sequence[Argument]) -> list[Name]:
    return [operand for argument in arguments for operand in argument.operands]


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
        return Call(forms, is_construction=True, default=int(has_leaves))
    if expressions.is_name(entity.text):
        return Call(_by_name(entity.text, arguments))
    if (count := expressions.argument_count(entity.text)) != len(arguments):
        raise RefusalError(
            f"The C++ expression {entity.text} takes {count} argument{'s' * (count != 1)}, and got "
            f"{len(arguments)}. They are written $0, $1 and so on."
        )
    return Call((entity.text,), is_users_text=True)
