"""From the ways in which a call could be written, and the compiler's answers, to its result."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import queries, values
from .calls import Call, ReturnValue
from .queries import Answer, Query
from .values import Object

_HAS_NO_NAME = re.compile(r"lambda \[|<unnamed|__nl_")
# Their copy constructors only copy the bytes.
_PAIRS_OF_HALVES = ("__half2", "__nv_bfloat162")


class Resolved(NamedTuple):
    call: Call
    result: ReturnValue


class Rejected(NamedTuple):
    reason: str


class Pending(NamedTuple):
    queries: list[Query]
    likely: Resolved | None = None


def resolve(
    forms: Sequence[Call], answer_to: Callable[[Query], Answer | None]
) -> Resolved | Rejected | Pending:
    """Take the first form that C++ accepts. `answer_to` gives None for what is not known yet."""
    candidates = [*forms, *(other for form in forms for other in form.with_other_spellings())]
    rejections = []
    for index, call in enumerate(candidates):
        answer = answer_to(queries.result_of(call))
        if answer is None:
            # Most classes with no constructor need braces. Other forms are seldom needed at all.
            likely = [call, *(form for form in forms if form.expression.endswith("}"))]
            return Pending([*map(queries.result_of, candidates[index:] if index else likely)])
        if answer.name:
            return _accepted(call, answer, answer_to)
        rejections.append(answer.diagnostics)
    return Rejected(rejections[0])


def _accepted(
    call: Call, answer: Answer, answer_to: Callable[[Query], Answer | None]
) -> Resolved | Rejected | Pending:
    plain = values.parse(answer.name, answer.size)
    if plain or answer.name == "void":
        return Resolved(call, ReturnValue(plain, answer.name, is_assignable=answer.is_assignable))
    if answer.not_copyable and answer.name not in _PAIRS_OF_HALVES:
        return Rejected(
            f"A kernel cannot hold a {answer.name}, which must not be copied as bytes: "
            f"{answer.not_copyable}. Use it inside one C++ function or expression, and return "
            "plain values from that."
        )

    def as_object(spelling: str, declarations: tuple[str, ...] = ()) -> Resolved:
        value = Object(answer.name, answer.size, answer.alignment, spelling, declarations)
        return Resolved(
            call, ReturnValue(value, spelling, answer.is_reference, answer.is_assignable)
        )

    if not _HAS_NO_NAME.search(answer.name):
        query = queries.result_is_named(call, answer.name)
        if (check := answer_to(query)) is None:
            return Pending([query], as_object(answer.name))
        if check.name:
            return as_object(answer.name)
    return as_object(call.plain_result_type, call.declarations)
