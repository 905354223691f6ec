"""One call into a header, and the ``extern "C"`` wrapper through which a kernel makes it."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from . import expressions, values
from .values import Braced, Functor, Leaf, Object, Plain, Value

_PLACEHOLDER = re.compile(r"__nl_n\d{30}")
_CHANGED = (
    "a C++ type is not as it was when the Python code was compiled. If the header was edited, "
    "define the device functions that use it again. Headers that share a class need the same "
    "options, and a type must not depend on those of the kernel"
)

# Each $ becomes a prefix that keeps the user's macros away from these names.
PRELUDE = """
#line 1 "numba_lto_wrappers"
#pragma nv_diag_suppress 174, 177, 550, 2361
namespace $h {
template <class $T> struct $box { $T $value; };
template <class $T> struct $plain { typedef $T $type; };
template <class $T> struct $plain<const $T> : $plain<$T> {};
template <class $T> struct $plain<volatile $T> : $plain<$T> {};
template <class $T> struct $plain<const volatile $T> : $plain<$T> {};
template <class $T> struct $plain<$T&> : $plain<$T> {};
template <class $T> struct $plain<$T&&> : $plain<$T> {};
template <class $T, size_t $N> struct $plain<$T (&)[$N]> { typedef $T* $type; };
template <class $T, bool $is_object> struct $reference : $plain<$T&> {};
template <class $T> struct $reference<$T, true> { typedef $T& $type; };
template <class $T> struct $result : $plain<$T> {};
template <class $T> struct $result<$T&> : $reference<$T, __is_class($T) || __is_union($T)> {};
template <class $T> struct $result<const $T&> : $reference<const $T, false> {};
template <class $T, bool = __is_enum($T)> struct $number { typedef $T $type; };
template <class $T> struct $number<$T, true> { typedef __underlying_type($T) $type; };
template <class $A, class $B> struct $same { static const bool $v = false; };
template <class $A> struct $same<$A, $A> { static const bool $v = true; typedef void $type; };
}
""".replace("$", "__nl_")


def placeholder(*identity: object) -> str:
    """Return a name that is unique in this process. `renumbered` makes it the same in all."""
    number = int.from_bytes(hashlib.sha256(repr(identity).encode()).digest()[:12])
    return f"__nl_n{number:030}"


def renumbered(texts: Iterable[str], prefix: str) -> list[str]:
    """Number the placeholders in the order in which they first appear."""
    names: dict[str, str] = {}
    return [
        _PLACEHOLDER.sub(lambda old: names.setdefault(old[0], f"{prefix}{len(names)}"), text)
        for text in texts
    ]


def placeholders_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


class ReturnValue(NamedTuple):
    value: Plain | Object | None
    spelling: str = "void"
    is_reference: bool = False
    """It is an object that exists already, and the wrapper gives its address."""
    is_assignable: bool = False


@dataclass(frozen=True)
class Call:
    expression: str
    arguments: tuple[Value, ...]
    is_users_text: bool = False
    """Then ``$0`` is a variable that it may assign to, and the result is always copied."""
    respelled: tuple[str, ...] = ()
    """The types that go by their other C++ name."""

    @functools.cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for argument in self.arguments for leaf in values.leaves(argument)]

    def with_other_spellings(self) -> Iterator["Call"]:
        present = sorted(values.OTHER_SPELLINGS.keys() & set(map(values.dtype_of, self.leaves)))
        for count in range(1, len(present) + 1):
            for chosen in itertools.combinations(present, count):
                yield dataclasses.replace(self, respelled=chosen)

    @functools.cached_property
    def _names(self) -> values.Spellings:
        return {**values.USUAL_SPELLINGS, **{d: values.OTHER_SPELLINGS[d] for d in self.respelled}}

    @functools.cached_property
    def _function(self) -> str:
        return placeholder(self)

    def _parameter_type(self, leaf: Leaf) -> str:
        spelled = values.spell(leaf, self._names)
        # Unlike a reference, a member has its value type under decltype.
        return f"__nl_h::__nl_box<{spelled}>*" if isinstance(leaf, Object) else spelled

    @functools.cached_property
    def _parameters(self) -> str:
        types = map(self._parameter_type, self.leaves)
        return ", ".join(f"{spelled} __nl_a{index}" for index, spelled in enumerate(types))

    @functools.cached_property
    def _text(self) -> str:
        numbers = itertools.count()

        def argument(value: Value) -> str:
            if isinstance(value, Braced):
                return f"{{{', '.join(map(argument, value.items))}}}"
            name = f"__nl_a{next(numbers)}"
            if isinstance(value, Object):
                return f"{name}->__nl_value"
            if self.is_users_text:
                return name
            # A temporary, so that C++ refuses to write a result where Python would not see it.
            return f"static_cast<{values.spell(value, self._names)}>({name})"

        return f"({expressions.substitute(self.expression, [*map(argument, self.arguments)])})"

    @functools.cached_property
    def declarations(self) -> tuple[str, ...]:
        """Return all that the call needs, ending with an inline function that makes it."""
        result = ""  # a user's text may hold a lambda, which decltype does not take
        if not self.is_users_text:
            result = f"-> __nl_h::__nl_result<decltype({self._text})>::__nl_type"
        function = (
            f"static __device__ __forceinline__ auto {self._function}({self._parameters})\n"
            f"{result}\n{{ return {self._text}; }}\n"
        )
        needed = (text for leaf in self.leaves for text in values.declarations(leaf))
        return (*dict.fromkeys(needed), function)

    @property
    def result_type(self) -> str:
        stand_ins = (f"*({self._parameter_type(leaf)}*)0" for leaf in self.leaves)
        return f"decltype({self._function}({', '.join(stand_ins)}))"

    @property
    def plain_result_type(self) -> str:
        return f"__nl_h::__nl_plain<{self.result_type}>::__nl_type"

    @property
    def expression_type(self) -> tuple[str, str]:
        """Return a declaration, and the type that tells whether the expression can be assigned."""
        if self.is_users_text:
            return "", "void"
        name = f"{self._function}_exact"
        declaration = f"__device__ auto {name}({self._parameters}) -> decltype({self._text});\n"
        return declaration, self.result_type.replace(self._function, name)

    def wrapper(self, symbol: str, result: ReturnValue) -> tuple[str, ...]:
        """Declare a function that takes the addresses of the result and of each leaf."""
        addresses = [f"__nl_p{index}" for index in range(len(self.leaves))]
        call = f"{self._function}({', '.join(map(self._argument, self.leaves, addresses))})"
        body = [_layout_check(leaf, leaf.spelling) for leaf in self.leaves if type(leaf) is Object]
        body += [
            f"typedef __nl_h::__nl_number<{self.plain_result_type}>::__nl_type __nl_R;",
            _check(f"__nl_h::__nl_same<__nl_R, {result.spelling}>::__nl_v"),
        ]
        if isinstance(result.value, Object):
            body += [
                _layout_check(result.value, "__nl_R"),
                f"*(void**)__nl_r = &(char&){call};"
                if result.is_reference
                else f"::new (__nl_r) __nl_R({call});",
            ]
        elif result.value:
            body += [f"auto __nl_v = {call};", values.store(result.value, "__nl_r", "__nl_v")]
        else:
            body.append(f"{call};")
        parameters = ", ".join(f"void* {name}" for name in ("__nl_r", *addresses))
        lines = "".join(f"  {line}\n" for line in body)
        return (
            *self.declarations,
            f'extern "C" __device__ void {symbol}({parameters}) {{\n{lines}}}\n',
        )

    def _argument(self, leaf: Leaf, address: str) -> str:
        if isinstance(leaf, Functor):
            return f"{leaf.name}()"
        if isinstance(leaf, Object):
            return f"({self._parameter_type(leaf)}){address}"
        return values.load(leaf, address, self._names)


def _layout_check(value: Object, spelling: str) -> str:
    return _check(f"sizeof({spelling}) == {value.size} && alignof({spelling}) == {value.alignment}")


def _check(condition: str) -> str:
    """Return a static check, since a device function keeps its types when the header changes."""
    return f'static_assert({condition}, "{_CHANGED}");'


def hoisted(declarations: Iterable[str]) -> tuple[str, str]:
    """Return the distinct ``#include`` lines, and the distinct rest."""
    distinct = dict.fromkeys(declarations)
    includes = sorted(text for text in distinct if text.startswith("#include"))
    return "".join(includes), "".join(text for text in distinct if text not in includes)


def unit(declarations: Iterable[str]) -> str:
    """Return the text that follows the header, in the one unit that a kernel links for it."""
    includes, rest = hoisted(declarations)
    return f"{includes}{PRELUDE}#pragma nv_diag_suppress 1215, 1444\n{rest}"
