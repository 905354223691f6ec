"""From a call and the compiler's answers to its result, or to the reason why it is refused."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence, Set

from . import expressions, values
from .calls import Call, Resolved
from .queries import Answer, Category
from .values import Address, Complex, Enum, Named, Object, Plain, Pointer, Scalar, Traits, Vector

Oracle = Callable[[Sequence[Call | Named]], list[Answer]]
"""It gives the results of calls, or the layout of a type. A trial may get no layout."""
_HAS_NO_NAME = re.compile(r"lambda \[|<unnamed|__nl_")


class RefusalError(Exception):
    """A kernel cannot do this. The host shows the message as a typing error."""


class RejectedError(RefusalError):
    """C++ rejects a call, and the message is the compiler's."""


def resolve(call: Call, oracle: Oracle) -> Resolved:
    """Return the first way to write the call that C++ accepts, with its result."""
    (answer,) = oracle([call])
    if not answer.text:
        others = list(call.alternatives())
        accepted = [(c, a) for c, a in zip(others, oracle(others), strict=True) if a.text]
        if not accepted:
            raise RejectedError(answer.diagnostics)
        call, answer = accepted[0]
    call = call.with_form(answer.form)
    # The compiler may have called a float by a typedef, and one float does not narrow to another.
    # It says nothing about a float of 16 bits, which is a class.
    singles = call.with_leaves(lambda _, x: Scalar("float32") if values.is_float(x) else x)
    has_half = any(Scalar(dtype) in call.leaves for dtype in ("float16", "bfloat16"))
    may_narrow = answer.narrows or (has_half and "{" in call.text())
    if may_narrow and oracle([singles])[0].narrows:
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
        if not all(layout.text for layout in oracle([value])):
            value = Named(answer.text, *call.unnamed_result())
        traits = Traits()
        for layout in oracle([value]):
            if not layout.text:
                raise RejectedError(layout.diagnostics)
            traits = values.traits(layout.text)
        value = _named(answer, value.spelling, value.declarations, traits)
    if _may_keep_a_number(call, value, oracle) or _may_keep_a_conversion(call, value, oracle):
        raise RefusalError(
            "C++ may keep a reference to a number, a vector or a tuple, which lasts only for the "
            "call. Take it by value, or put it in an array or an object and pass that."
        )
    is_reference = isinstance(value, Object) and bool(answer.reference)
    may_be_temporary = is_reference and bool(answer.is_copyable) and _has_temporaries(call, answer)
    spelling = value.spelling if isinstance(value, Named) else answer.text
    return Resolved(call, value, spelling, is_reference, may_be_temporary, bool(answer.reference))


def value_of(call: Call, answer: Answer) -> Plain | Named | None:
    """Return the result of a call that has one form, without the traits of a class."""
    if (plain := values.parse(answer.text)) or answer.text == "void":
        return plain
    spelled = call.unnamed_result() if _HAS_NO_NAME.search(answer.text) else (answer.text, ())
    return _named(answer, *spelled, Traits())


def _named(answer: Answer, spelling: str, declarations: tuple[str, ...], traits: Traits) -> Named:
    common = answer.text, spelling, declarations, traits
    if answer.kind == Category.POINTER:
        return Address(*common)
    if answer.kind >= Category.SIGNED_ENUM:
        return Enum(*common, f"{'u' * (answer.kind == Category.UNSIGNED_ENUM)}int{8 * answer.size}")
    is_const = answer.reference == 2
    return Object(*common, answer.size, answer.alignment, bool(answer.is_trivial), is_const)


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
    """Tell whether the result or a changed object has a place for a temporary's address."""
    pointees = set(result.traits.pointees if isinstance(result, Object) else ())
    if isinstance(result, Pointer) and result.target:
        pointees.add((_debug_name(result.target), result.is_const))
    elif isinstance(result, Address):
        pointees.add((result.traits.name, result.name.startswith("const ")))
    if _takes_by_reference(call, pointees, oracle):
        return True
    if isinstance(owner := call.leaves and call.leaves[0], Address) and "$0->" in call.forms[0]:
        pointee = f"__nl_h::__nl_value<decltype(*({owner.spelling})0)>"
        call = call.with_leaf(0, Object(owner.name, pointee, owner.declarations, owner.traits))
        call = dataclasses.replace(call, forms=(call.forms[0].replace("$0->", "$0."),))
    holders = [
        (call, index)
        for index, leaf in enumerate(call.leaves)
        if isinstance(leaf, Object) and _takes_by_reference(call, leaf.traits.pointees, oracle)
    ]
    return not all(reads_only(holders, oracle))


def _debug_name(value: Plain | Enum) -> str:
    """Return the name that a type has in `Traits.pointees`."""
    if isinstance(value, Scalar | Enum):
        return value.traits.name if isinstance(value, Enum) else value.dtype
    return values.spell(value).rpartition("::")[2]


def _takes_by_reference(call: Call, pointees: Set[tuple[str, bool]], oracle: Oracle) -> bool:
    """Tell whether C++ takes a number, a vector or an enum by a reference to such a type."""
    is_loose = "__nl_loose" in call.forms[0]  # only an rvalue reference gets one that is not const
    names = sorted(name for name, is_const in pointees if is_const or is_loose)
    is_call = call.is_users_text or " = " not in call.forms[0]
    probes: list[Call] = []
    for index, leaf in enumerate(call.leaves):
        if isinstance(leaf, Scalar):  # a volatile number can be copied, but no reference takes it
            for dtype in filter(values.USUAL_SPELLINGS.get, names):
                probe = call.with_leaf(index, Scalar(dtype))
                probes += probe, dataclasses.replace(probe, volatile=index)
        elif is_call and isinstance(leaf, Vector | Complex | Enum) and _debug_name(leaf) in names:
            if is_loose:
                return True
            name = f"__nl_h::__nl_copied<{values.spell(leaf)}>"
            copied = values.Spelled(name, name, tuple(values.declarations(leaf)))
            probes += call, call.with_leaf(index, copied)
    return any(a and (a != b or "lambda [" in a) for a, b in _in_pairs(probes, oracle))


def _in_pairs(probes: Sequence[Call], oracle: Oracle) -> Iterator[tuple[str, str]]:
    results = [answer.text for answer in oracle(probes)]
    return zip(results[::2], results[1::2], strict=True)


def _may_keep_a_conversion(call: Call, result: Plain | Named | None, oracle: Oracle) -> bool:
    """Tell whether a result or a method's object may point to an object made of an argument."""
    holders = [result, *call.arguments[: call.forms[0].startswith("$0.")]]
    given = [getattr(each, "element", each) for each in call.leaves if each not in holders]
    offered = [each.traits.parts for each in given if isinstance(each, Named)]
    pointees = (pair for x in holders if isinstance(x, Object) for pair in x.traits.pointees)
    if not {n for n, is_const in pointees if is_const}.difference(values.USUAL_SPELLINGS, *offered):
        return False
    if any(isinstance(each, values.Braced) for each in call.arguments):
        return True

    def wrapped(_: int, leaf: values.Leaf) -> values.Leaf:
        """Return a number as an object, which C++ does not convert on to another class."""
        name = f"__nl_h::__nl_number<{values.spell(leaf)}>"
        return Object(name, name) if isinstance(leaf, Scalar) and not call.is_users_text else leaf

    return not oracle([call.with_leaves(wrapped)])[0].text


def reads_only(operands: Sequence[tuple[Call, int]], oracle: Oracle) -> list[bool]:
    """Tell for each call whether it takes the object at a position by value or as const.

    Such a parameter takes a const object and no volatile one. A template's ``T&`` takes both.
    """
    probes = []
    for call, index in operands:
        leaf = call.leaves[index]
        assert isinstance(leaf, Object)
        probes.append(call.with_leaf(index, dataclasses.replace(leaf, is_const=True)))
        probes.append(dataclasses.replace(call, volatile=index))
    return [bool(const and not volatile) for const, volatile in _in_pairs(probes, oracle)]


def advice(call: Call, log: str, oracle: Oracle) -> str:
    """Return a way out of a rejection, if one is known."""
    numbers = [f"${n}" for n, each in enumerate(call.arguments) if isinstance(each, Plain | Enum)]

    def writing(outputs: Sequence[str]) -> Call:
        return Call((", ".join([call.forms[0], *outputs]),), call.arguments, is_users_text=True)

    probes = [writing(numbers), *(writing([n for n in numbers if n != kept]) for kept in numbers)]
    works, *without = oracle(probes) if numbers else [Answer()]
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
    if "(&)[" in log and any(isinstance(x, Pointer) and not x.extents for x in call.leaves):
        return (
            "For a reference to an array, pass a local or shared array that this function has made "
            'with a constant size, or cast in an expression, as in "f(*(int(*)[4])$0)".'
        )
    if Scalar("float64") in call.leaves and "float" in log:
        return "A Python float is a double. For a float, write np.float32(x)."
    return ""
