"""One call into a header, and the ``extern "C"`` wrapper through which a kernel makes it."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

from . import expressions, values
from .values import Braced, Enum, Leaf, Named, Object, Plain, Pointer, Scalar, Unknown, Value

PLACEHOLDER = re.compile(r"__nl_n\d{30}")
_CHANGED = (
    "a C++ type is not as it was when the Python code was compiled. If the header was edited, "
    "define the device functions that use it again. Headers that share a class need the same "
    "options, and a type must not depend on those of the kernel"
)


@functools.cache
def support(name: str) -> str:
    """Return a C++ file of this folder, with a prefix that no macro has in place of each $."""
    text = resources.files(__package__).joinpath(name).read_text("utf-8")
    return re.sub(r"(?m)^ *//.*\n|^\n", "", text).replace("$", "__nl_")


def placeholder(*identity: object) -> str:
    """Return a name that is unique in this process. `renumbered` makes it the same in all."""
    number = int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:12])
    return f"__nl_n{number:030}"


def renumbered(texts: Iterable[str], prefix: str) -> list[str]:
    """Number the placeholders in the order in which they first appear."""
    names: dict[str, str] = {}
    return [
        PLACEHOLDER.sub(lambda old: names.setdefault(old[0], f"{prefix}{len(names)}"), text)
        for text in texts
    ]


@dataclass(frozen=True)
class Call:
    forms: tuple[str, ...]
    """The ways to write it, with ``$0`` and so on. C++ takes the first that fits."""
    arguments: tuple[Value, ...] = ()
    is_users_text: bool = False
    is_construction: bool = False
    default: int = 0
    """The form that is taken if none fits. Braces that narrow do not, and yet are allowed."""
    respelled: tuple[tuple[str, str], ...] = ()
    """The dtypes that go by another C++ name, with that name."""
    volatile: int | None = None
    """The leaf that is passed as a volatile variable, to learn how C++ takes it."""

    @functools.cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for argument in self.arguments for leaf in values.leaves(argument)]

    def with_form(self, index: int) -> "Call":
        return dataclasses.replace(self, forms=(self.forms[index],), default=0)

    def with_leaves(self, change: Callable[[int, Leaf], Leaf]) -> "Call":
        """Return the call with what `change` makes of each leaf, given its position."""
        return dataclasses.replace(self, arguments=self._mapped(change, Braced))

    def with_leaf(self, position: int, leaf: Leaf) -> "Call":
        return self.with_leaves(lambda index, old: leaf if index == position else old)

    def _mapped(self, change: Callable[[int, Leaf], Any], brace: Callable[[Any], Any]) -> Any:
        numbers = itertools.count()

        def each(items: tuple[Value, ...]) -> tuple[Any, ...]:
            return tuple(
                brace(each(x.items)) if isinstance(x, Braced) else change(next(numbers), x)
                for x in items
            )

        return each(self.arguments)

    def alternatives(self) -> Iterator["Call"]:
        """Yield the calls that are tried if C++ rejects this one."""
        present = set(map(values.dtype_of, self.leaves))
        names = [pair for pair in values.OTHER_SPELLINGS.items() if pair[0] in present]
        for call in dict.fromkeys([self, self.with_leaves(_decayed)]):
            for count in range(call is self, len(names) + 1):
                for chosen in itertools.combinations(names, count):
                    yield dataclasses.replace(call, respelled=chosen)
        # No form fits if a list narrows, or if the arguments of a class template are left out.
        if self.is_construction or any(isinstance(each, Braced) for each in self.arguments):
            yield from map(self.with_form, range(len(self.forms)))

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        return {**values.USUAL_SPELLINGS, **dict(self.respelled)}

    @functools.cached_property
    def types(self) -> list[str]:
        """Return the type of the variable for each leaf.

        Python would not see a change to a number, so it is const unless the text reads it again.
        """
        writable = expressions.writable(self.forms[0]) if self.is_users_text else set()
        owners = [n for n, argument in enumerate(self.arguments) for _ in values.leaves(argument)]
        found = []
        for index, (leaf, owner) in enumerate(zip(self.leaves, owners, strict=True)):
            spelled = values.spell(leaf, self._names)
            if index == self.volatile:
                spelled += " volatile"
            elif isinstance(leaf, Object) or owner in writable:
                pass
            elif isinstance(leaf, Pointer) and leaf.extents:
                spelled = spelled[:-1] + "".join(f"[{extent}]" for extent in leaf.extents)
            elif isinstance(leaf, Unknown):
                spelled = f"__nl_h::__nl_variable<{spelled}>"
            else:
                spelled = f"__nl_h::__nl_is<{spelled}> const"
            found.append(spelled)
        return found

    def text(self, form: int = 0) -> str:
        """Return the expression, in which the variables are ``__nl_a0`` and so on."""

        def passed(index: int, leaf: Leaf) -> str:
            if self.is_users_text or isinstance(leaf, Object) or index == self.volatile:
                return f"__nl_a{index}"
            return f"__nl_h::__nl_{'passed' if type(leaf) is Unknown else 'fixed'}(__nl_a{index})"

        arguments = self._mapped(passed, lambda items: f"{{{', '.join(items)}}}")
        return f"({expressions.substitute(self.forms[form], arguments)})"

    @property
    def parameters(self) -> str:
        return ", ".join(f"__nl_h::__nl_is<{t}>& __nl_a{n}" for n, t in enumerate(self.types))

    @property
    def stand_ins(self) -> list[str]:
        return [f"*(__nl_h::__nl_is<{spelled}>*)0" for spelled in self.types]

    @property
    def declarations(self) -> tuple[str, ...]:
        """Return all that the types of the arguments need."""
        return tuple(dict.fromkeys(d for leaf in self.leaves for d in values.declarations(leaf)))

    def unnamed_result(self) -> tuple[str, tuple[str, ...]]:
        """Return a spelling of the result's type that needs no name, and what that needs."""
        name = placeholder(self)
        function = (
            f"static __device__ __forceinline__ decltype(auto) {name}({self.parameters})\n"
            f"{{ return {self.text()}; }}\n"
        )
        spelling = f"__nl_h::__nl_value<decltype({name}({', '.join(self.stand_ins)}))>"
        return spelling, (*self.declarations, function)

    def variable(self, index: int) -> str:
        """Return the statement of a wrapper that makes the variable for a leaf."""
        leaf, address = self.leaves[index], f"__nl_p{index}"
        kind = f"__nl_h::__nl_is<{self.types[index]}>"
        if isinstance(leaf, Object):
            return f"auto& __nl_a{index} = *({kind}*){address};"
        if self.types[index].endswith("]"):
            return f"auto& __nl_a{index} = **({kind}**){address};"
        return f"{kind} __nl_a{index} = {values.load(leaf, address, self._names)};"


class Resolved(NamedTuple):
    """Holds a call that has one form, and its result."""

    call: Call
    value: Plain | Named | None = None
    spelling: str = "void"
    is_reference: bool = False
    """Whether it is an object that exists already, whose address the wrapper gives."""
    may_be_temporary: bool = False
    """Whether that object may end with the call. The wrapper then copies it to a last address."""
    is_lvalue: bool = False

    def wrapper(self, symbol: str) -> tuple[str, ...]:
        """Declare a function that takes the addresses of the result and of each leaf."""
        call, value, text = self.call, self.value, self.call.text()
        body = [*map(call.variable, range(len(call.leaves)))]
        variables = {f"__nl_a{index}": leaf for index, leaf in enumerate(call.leaves)}
        if placeholder(call) in self.spelling:
            text = f"{placeholder(call)}({', '.join(variables)})"  # a second lambda is another type
        if value is None:
            body.append(f"{text};")
        elif not isinstance(value, Object):
            body.append(f"auto __nl_v = {text};")
        elif self.may_be_temporary:
            objects = {a: x for a, x in variables.items() if isinstance(x, Object)}
            inner = [f"__nl_h::__nl_inner({a})" for a, x in objects.items() if x.traits.targets]
            given = ", ".join([text, f"__nl_p{len(variables)}", *variables, *inner])
            body.append(f"auto* __nl_v = __nl_h::__nl_kept({given});")
        elif self.is_reference:
            body.append(f"auto* __nl_v = __nl_h::__nl_address({text});")
        else:
            body.append(f"auto* __nl_v = ::new (__nl_r) auto({text});")
        if value:
            found = f"__nl_h::__nl_value<decltype({'*' * isinstance(value, Object)}__nl_v)>"
            body.append(_check(f"__nl_h::__nl_same<{found}, {self.spelling}>::__nl_v"))
            if self.is_reference or not isinstance(value, Object):
                body.append(values.store(value, "__nl_r", "__nl_v"))
        for each in dict.fromkeys([*call.leaves, value]):
            if isinstance(each := getattr(each, "element", each), Object):
                size, alignment = (f"{word}({each.spelling})" for word in ("sizeof", "alignof"))
                body.append(_check(f"{size} == {each.size} && {alignment} == {each.alignment}"))
        count = len(variables) + self.may_be_temporary
        parameters = ", ".join(["void* __nl_r", *(f"void* __nl_p{n}" for n in range(count))])
        lines = "".join(f"  {line}\n" for line in body)
        function = f'extern "C" __device__ void {symbol}({parameters}) {{\n{lines}}}\n'
        return *call.declarations, *values.declarations(value), function


def _decayed(_: int, leaf: Leaf) -> Leaf:
    """Return an enum as its number, and an array as a pointer."""
    if isinstance(leaf, Enum):
        return Scalar(leaf.dtype)
    return dataclasses.replace(leaf, extents=()) if isinstance(leaf, Pointer) else leaf


def _check(condition: str) -> str:
    """Return a static check, since a device function keeps its types when the header changes."""
    return f'static_assert({condition}, "{_CHANGED}");'


def hoisted(declarations: Iterable[str]) -> tuple[str, str]:
    """Return the distinct ``#include`` lines, and the distinct rest."""
    distinct = dict.fromkeys(declarations)
    includes = sorted(text for text in distinct if text.startswith("#include"))
    return "".join(includes), "".join(text for text in distinct if text not in includes)
