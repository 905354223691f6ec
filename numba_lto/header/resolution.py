"""From a call and the compiler's answers to its result, or to the reason why it is refused."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Protocol

from . import expressions, layouts, values
from .calls import Call, Resolved, Result
from .layouts import Traits
from .queries import Answer, Kind
from .values import Address, Enum, Named, Object, Plain, Pointer, Scalar

_HAS_NO_NAME = re.compile(r"lambda \[|<unnamed|__nl_")


class RefusalError(Exception):
    """A kernel cannot do this. The host shows the message as a typing error."""


class RejectedError(RefusalError):
    """C++ rejects a call, and the message is the compiler's."""


class Oracle(Protocol):
    """Answers questions about one header."""

    def answers(self, calls: Sequence[Call]) -> list[Answer]: ...

    def layout(self, value: Named) -> Answer | None:
        """Return the layout of a type. While looking ahead, it may be None."""


def resolve(call: Call, oracle: Oracle) -> Resolved:
    """Return the first way to write the call that C++ accepts, with its result."""
    (answer,) = oracle.answers([call])
    if not answer.text:
        others = list(call.alternatives())
        accepted = (
            pair for pair in zip(others, oracle.answers(others), strict=True) if pair[1].text
        )
        if not (found := next(accepted, None)):
            raise RejectedError(answer.diagnostics)
        call, answer = found
    call = call.with_form(answer.form)
    # The compiler may have called a float by a typedef, and one float does not narrow to another.
    # It says nothing about a float of 16 bits, which is a class.
    singles = call.with_leaves(lambda _, x: Scalar("float32") if values.is_float(x) else x)
    has_half = any(Scalar(dtype) in call.leaves for dtype in ("float16", "bfloat16"))
    may_narrow = answer.narrows or (has_half and "{" in call.text())
    if may_narrow and oracle.answers([singles])[0].narrows:
        raise RefusalError("A float would fill an integer. If that is meant, write int(x).")
    if answer.reference == 3 and (answer.has_destructor or not answer.is_copyable):
        answer = answer._replace(reference=0)  # it may be a temporary, which can only be moved
    if answer.is_polymorphic or (answer.has_destructor and not answer.reference):
        raise RefusalError(
            f"A kernel cannot hold a {answer.text}, because it has "
            f"{'virtual functions' if answer.is_polymorphic else 'a destructor'}. Use it inside "
            "one C++ function or expression, and return plain values from that."
        )
    value = value_of(call, answer)
    if isinstance(value, Named):
        if (layout := oracle.layout(value)) and not layout.text:
            value = value_of(call, answer, has_name=False)
            assert isinstance(value, Named)
            layout = oracle.layout(value)
        if layout and not layout.text:
            raise RejectedError(layout.diagnostics)
        value = dataclasses.replace(
            value, traits=layouts.traits(layout.text) if layout else Traits()
        )
    if _may_keep_a_number(call, value, oracle) or _may_keep_a_conversion(call, value, oracle):
        raise RefusalError(
            "C++ may keep a reference to a number or a tuple, which lasts only for the call. Take "
            "it by value, or put it in an array or an object and pass that."
        )
    is_reference = isinstance(value, Object) and bool(answer.reference)
    may_be_temporary = is_reference and bool(answer.is_copyable) and _has_temporaries(call, answer)
    spelling = value.spelling if isinstance(value, Named) else answer.text
    result = Result(value, spelling, is_reference, may_be_temporary, bool(answer.reference))
    return Resolved(call, result)


def value_of(call: Call, answer: Answer, *, has_name: bool = True) -> Plain | Named | None:
    """Return the result of a call that has one form, without the traits of a class."""
    name = answer.text
    if (plain := values.parse(name)) or name == "void":
        return plain
    has_name = has_name and not _HAS_NO_NAME.search(name)
    spelled = (name, ()) if has_name else call.unnamed_result()
    if answer.kind == Kind.POINTER:
        return Address(name, *spelled)
    if answer.kind >= Kind.SIGNED_ENUM:
        sign = "u" * (answer.kind == Kind.UNSIGNED_ENUM)
        return Enum(name, *spelled, dtype=f"{sign}int{8 * answer.size}")
    facts = answer.size, answer.alignment, bool(answer.is_trivial), answer.reference == 2
    return Object(name, spelled[0], spelled[1], Traits(), *facts)


def _has_temporaries(call: Call, answer: Answer) -> bool:
    """Tell whether a reference that the call returns could be to an object that it has made."""
    if answer.reference == 3:
        return True
    if re.fullmatch(r"\$0\[.*\]", call.forms[0]):
        return False
    if call.is_users_text and expressions.may_construct(call.forms[0]):
        return True
    # An argument may be converted for a const reference, unless it is the object of a method.
    converted = call.arguments[call.forms[0].startswith("$0") :]
    is_same = (isinstance(each, Object) and each.name == answer.text for each in converted)
    return answer.reference == 2 and not all(is_same)


def _may_keep_a_number(call: Call, result: Plain | Named | None, oracle: Oracle) -> bool:
    """Tell whether C++ takes a number by a reference of a type that it has a place for."""
    holders = [each for each in (result, *call.leaves) if isinstance(each, Object)]
    dtypes = {dtype for holder in holders for dtype in holder.traits.const_numbers}
    if isinstance(result, Pointer) and result.is_const and isinstance(result.target, Scalar):
        dtypes.add(result.target.dtype)
    probes: list[Call] = []
    for index, leaf in enumerate(call.leaves):
        for dtype in sorted(dtypes) if isinstance(leaf, Scalar) else ():
            probe = with_leaf(call, index, Scalar(dtype))
            probes += probe, dataclasses.replace(probe, volatile=index)
    # A volatile number can be copied, but a const reference does not take it.
    names = [answer.text for answer in oracle.answers(probes)]
    return any(
        a and (a != b or "lambda [" in a) for a, b in zip(names[::2], names[1::2], strict=True)
    )


def _may_keep_a_conversion(call: Call, result: Plain | Named | None, oracle: Oracle) -> bool:
    """Tell whether a result or a method's object may point to an object made of an argument."""
    holders = [result, *call.arguments[: call.forms[0].startswith("$0.")]]
    given = [getattr(each, "element", each) for each in call.leaves if each not in holders]
    offered = [each.traits.parts for each in given if isinstance(each, Named)]
    if not any(
        each.traits.const_classes.difference(*offered)
        for each in holders
        if isinstance(each, Object)
    ):
        return False
    if any(isinstance(each, values.Braced) for each in call.arguments):
        return True
    if isinstance(result, Object) and not any(isinstance(x, Named | Pointer) for x in given):
        vectors = {values.spell(each) for each in given if isinstance(each, values.Vector)}
        if vectors & result.traits.const_classes:  # it has nothing else to point to
            return True

    def wrapped(_: int, leaf: values.Leaf) -> values.Leaf:
        """Return a number as an object, which C++ does not convert on to another class."""
        name = f"__nl_h::__nl_number<{values.spell(leaf)}>"
        return Object(name, name) if isinstance(leaf, Scalar) and not call.is_users_text else leaf

    return not oracle.answers([call.with_leaves(wrapped)])[0].text


def with_leaf(call: Call, position: int, leaf: values.Leaf) -> Call:
    return call.with_leaves(lambda index, old: leaf if index == position else old)


def reads_only(operands: Sequence[tuple[Call, int]], oracle: Oracle) -> list[bool]:
    """Tell for each call whether it takes the object at a position by value or as const.

    Such a parameter takes a const object and no volatile one. A template's ``T&`` takes both.
    """
    probes = []
    for call, index in operands:
        leaf = call.leaves[index]
        assert isinstance(leaf, Object)
        probes.append(with_leaf(call, index, dataclasses.replace(leaf, is_const=True)))
        probes.append(dataclasses.replace(call, volatile=index))
    answers = oracle.answers(probes)
    return [bool(a.text and not b.text) for a, b in zip(answers[::2], answers[1::2], strict=True)]


def advice(call: Call, log: str, oracle: Oracle) -> str:
    """Return a way out of a rejection, if one is known."""
    numbers = [f"${n}" for n, each in enumerate(call.arguments) if isinstance(each, Plain | Enum)]

    def writing(outputs: Sequence[str]) -> Call:
        return Call((", ".join([call.forms[0], *outputs]),), call.arguments, is_users_text=True)

    probes = [writing(numbers), *(writing([n for n in numbers if n != kept]) for kept in numbers)]
    works, *without = oracle.answers(probes) if numbers else [Answer()]
    outputs = [number for number, answer in zip(numbers, without, strict=True) if not answer.text]
    if works.text and outputs:
        text = writing(outputs).forms[0]
        if len(outputs) > 1:
            fields = " ".join(f"decltype({each}) a{each[1:]};" for each in outputs)
            made = f"struct {{ {fields} }} r{{{', '.join(outputs)}}}"
            text = f"[&] {{ {call.forms[0]}; {made}; return r; }}()"
        return (
            f"C++ writes to {' and '.join(outputs)}, and a number cannot change in Python. "
            f'Use an expression that returns what was written: header.function("{text}")'
        )
    if "(&)[" in log and any(
        isinstance(leaf, Pointer) and not leaf.extents for leaf in call.leaves
    ):
        return (
            "For a reference to an array, pass a local or shared array that this function has made "
            'with a constant size, or cast in an expression, as in "f(*(int(*)[4])$0)".'
        )
    if Scalar("float64") in call.leaves and "float" in log:
        return "A Python float is a double. For a float, write np.float32(x)."
    return ""
