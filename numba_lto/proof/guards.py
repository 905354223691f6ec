"""Show that a typing function declines all arguments but those of certain foreign classes.

Its bytecode is followed along every path, with arguments that are unknown except that they are of
no foreign class. None of it is run. An instruction that is not understood ends the attempt.
"""

import dis
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import _startup
from . import bytecode
from .provenance import MISSING

_UNKNOWN = object()
_ITERATOR, _NOTHING_TRUE, _SOME_ITEMS = object(), object(), object()
"""These stand for an iterator over unknown values, and for generator expressions."""
_SHORTCUT = object()
"""Python 3.14 has a faster way for ``any`` and the like, and the usual way does the same."""
_TEMPLATE = object()
"""This stands for ``self``, whose attributes may be of any class."""
_PLAIN = (type(None), bool, int, float, str, slice)
_MOST_STEPS, _MOST_DEPTH = 2000, 4
_IGNORED = re.compile(
    "RESUME|NOP|NOT_TAKEN|EXTENDED_ARG|PRECALL|PUSH_NULL|TO_BOOL|MAKE_CELL|COPY_FREE_VARS"
)
_BINARY = ("BINARY_SUBSCR", "BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL, _CELL = (functools.partial(bytecode.look_up, is_global=each) for each in (True, False))
_Path = tuple[int, list[object], dict[str, object]]
"""The next instruction, the stack and the local variables."""


class _Undecided(Exception):
    pass


class Guard:
    """The classes of which a typing function needs one in order to accept."""

    def __init__(
        self, function: FunctionType, is_foreign: Callable[[type], bool], *, is_method: bool = False
    ) -> None:
        self._tested: set[type] = set()
        self._test, self._steps = is_foreign, 0
        self._answers: dict[tuple[Any, ...], object] = {}
        try:
            results = self._results(function, [_TEMPLATE] if is_method else [], 0)
            declines = all(result is None for result in results)
        except (_Undecided, IndexError):
            declines = False
        self.classes = self._tested if declines else None
        """It is None if no such need can be shown."""

    def is_current(self) -> bool:
        """Say whether all that was looked up is still the same."""
        return all(ask(*given) is answer for (ask, *given), answer in self._answers.items())

    def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        answer = self._answers[question, *arguments] = question(*arguments)
        return answer

    def _results(self, function: FunctionType, given: Sequence[object], depth: int) -> list[object]:
        """Return what each path returns. A path that raises has no result."""
        code = self._ask(getattr, function, "__code__")
        # A parameter that is not given is unknown, so it must not have a value of a foreign class.
        defaults = self._ask(getattr, function, "__defaults__") or ()
        is_bound = len(given) <= code.co_argcount and all(type(d) in _PLAIN for d in defaults)
        is_plain = not (code.co_exceptiontable or code.co_flags & inspect.CO_GENERATOR)
        if not (is_bound and is_plain) or code.co_kwonlyargcount:
            raise _Undecided
        names = {n: self._ask(_CELL, function, n) for n in code.co_freevars}
        names |= dict(zip(code.co_varnames[: code.co_argcount], given, strict=False))
        return self._follow(code, names, function, depth)

    def _follow(
        self, code: CodeType, names: dict[str, object], function: FunctionType, depth: int
    ) -> list[object]:
        """Return what a function returns, or what a generator expression within it yields."""
        if (
            depth > _MOST_DEPTH
            or bytecode.unknown_opcode(code)
            or [*bytecode.outer_variables_set(code)]
        ):
            raise _Undecided
        listed, is_generator = bytecode.instructions(code), code is not function.__code__
        at_offset = {step.offset: index for index, step in enumerate(listed)}
        seen: dict[object, object] = {}
        paths: list[_Path] = [(0, [], names)]
        results: list[object] = []
        while paths:
            index, stack, names = paths.pop()
            step, self._steps = listed[index], self._steps + 1
            if self._steps > _MOST_STEPS:
                raise _Undecided
            if step.opname in ("RETURN_VALUE", "RETURN_CONST"):
                if not is_generator:
                    results.append(stack[-1] if step.opname == "RETURN_VALUE" else step.argval)
            elif step.opname == "YIELD_VALUE":
                results.append(stack[-1])
                paths.append((index + 1, [*stack[:-1], None], names))
            elif step.opname == "FOR_ITER":
                state = index, *map(id, stack), *names, *map(id, names.values())
                if stack[-1] is not _ITERATOR:
                    raise _Undecided
                if state not in seen:
                    seen[state] = [*stack], {**names}
                    # From Python 3.12, instructions after the loop take the iterator away.
                    ended = stack[:-1] if sys.version_info < (3, 12) else [*stack, None]
                    paths.append((at_offset[step.argval], ended, {**names}))
                    paths.append((index + 1, [*stack, _UNKNOWN], names))
            elif "JUMP" in step.opname:
                for jumps, rest in _branches(step.opname, stack):
                    paths.append((at_offset[step.argval] if jumps else index + 1, rest, {**names}))
            elif not _leads_to_raise(listed, index):
                self._execute(step, stack, names, function, depth)
                paths.append((index + 1, stack, names))
        return results

    def _execute(
        self,
        step: dis.Instruction,
        stack: list[object],
        names: dict[str, object],
        function: FunctionType,
        depth: int,
    ) -> None:
        operation, argument = step.opname, step.argval
        if operation in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(argument)
        elif operation == "LOAD_GLOBAL":
            stack.append(self._ask(_GLOBAL, function, argument))
        elif operation.startswith(("LOAD_FAST", "LOAD_DEREF")) and "CLEAR" not in operation:
            stack += [names.get(name, _UNKNOWN) for name in _flattened(argument)]
        elif operation in ("STORE_FAST", "STORE_DEREF", "STORE_FAST_STORE_FAST"):
            if any(each is _NOTHING_TRUE for each in stack):  # it would run with later values
                raise _Undecided
            names.update({name: stack.pop() for name in _flattened(argument)})
        elif operation in _ATTRIBUTE and isinstance(stack[-1], ModuleType):
            stack[-1] = self._ask(getattr, stack[-1], argument, MISSING)
        elif operation == "BUILD_TUPLE":
            stack.append(tuple(_take(stack, argument)))
        elif operation == "UNPACK_SEQUENCE" and stack[-1] is _UNKNOWN:
            stack[-1:] = [_UNKNOWN] * argument
        elif operation == "UNPACK_SEQUENCE" and type(items := stack.pop()) is tuple:
            stack += reversed(items)
        elif operation == "GET_ITER" and _has_only_unknown_items(stack[-1]):
            stack[-1] = _ITERATOR
        elif operation in ("LOAD_CLOSURE", "RETURN_GENERATOR"):
            stack.append(_UNKNOWN)
        elif operation in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE") and not (step.arg or 0) & 7:
            del stack[-1 - bool(step.arg) : -1]  # the cells, which `names` stands for
        elif operation == "LOAD_COMMON_CONSTANT":
            stack.append(_SHORTCUT)
        elif operation == "SWAP":
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif operation == "COPY":
            stack.append(stack[-argument])
        elif operation in ("POP_TOP", "END_FOR", "POP_ITER"):
            _take(stack, -dis.stack_effect(step.opcode))
        elif operation == "UNARY_NOT":
            stack[-1] = not stack[-1] if isinstance(stack[-1], bool) else _UNKNOWN
        elif operation in _BINARY:
            stack.append(self._combine(step, *_take(stack, 2)))
        elif operation == "CALL" and stack[-1] is _ITERATOR and not argument:
            inner, _ = _take(stack, 2)
            if not (isinstance(inner, CodeType) and inner.co_name == "<genexpr>"):
                raise _Undecided
            shared = {name: names.get(name, _UNKNOWN) for name in inner.co_freevars}
            items = self._follow(inner, {**shared, ".0": _ITERATOR}, function, depth + 1)
            stack.append(_NOTHING_TRUE if all(item is False for item in items) else _SOME_ITEMS)
        elif operation == "CALL":
            callee, *given = _take(stack, argument + 1)
            stack.append(self._call(callee, given, depth))
        elif not (
            stack[-1] is _UNKNOWN if operation in _ATTRIBUTE else _IGNORED.fullmatch(operation)
        ):
            raise _Undecided

    def _combine(self, step: dis.Instruction, left: object, right: object) -> object:
        if right is _SHORTCUT and step.opname == "IS_OP":
            return False
        if step.opname.startswith("BINARY"):
            if left is _UNKNOWN and (right is _UNKNOWN or type(right) in _PLAIN):
                return _UNKNOWN
            if step.argrepr == "|" and isinstance(left, type | tuple) and isinstance(right, type):
                return left, right
            raise _Undecided
        other = right if left is _UNKNOWN else left if right is _UNKNOWN else None
        is_equality = step.opname == "IS_OP" or (
            step.argval in ("==", "!=") and self._ask(_is_compared_by_class, type(other))
        )
        if is_equality and self._ask(self._test, type(other)):
            self._tested.add(type(other))
            return step.argval in ("!=", 1)
        return _UNKNOWN

    def _call(self, callee: object, given: list[object], depth: int) -> object:
        if callee is isinstance and len(given) == 2 and given[0] is _UNKNOWN:
            classes = _flattened(given[1])
            foreign = [c for c in classes if isinstance(c, type) and self._ask(self._test, c)]
            self._tested.update(foreign)
            return False if len(foreign) == len(classes) else _UNKNOWN
        if callee is any and len(given) == 1 and given[0] is _NOTHING_TRUE:
            return False
        if any(callee is each for each in (len, hasattr, any, all)):
            return _UNKNOWN
        if isinstance(callee, FunctionType):
            results = self._results(callee, given, depth + 1)
            if all(result is _UNKNOWN or isinstance(result, bool | None) for result in results):
                return results[0] if len(set(results)) == 1 else _UNKNOWN
        raise _Undecided


def _take(stack: list[object], count: int) -> list[object]:
    return [stack.pop() for _ in range(count)][::-1]


def _has_only_unknown_items(value: object) -> bool:
    items = value if type(value) is tuple else [value]
    return value is _ITERATOR or all(item is _UNKNOWN for item in items)


def _flattened(value: object) -> list[Any]:
    return (
        [leaf for each in value for leaf in _flattened(each)] if type(value) is tuple else [value]
    )


def _is_compared_by_class(cls: type) -> bool:
    """Say whether its objects equal none of another class, as for `object` and Numba's types."""
    methods = (getattr(cls, name) for name in ("__eq__", "__ne__"))
    own = (each for each in methods if getattr(each, "__objclass__", None) is not object)
    return all(_startup.is_hosts(str(getattr(each, "__module__", "")), None) for each in own)


def _branches(operation: str, stack: list[object]) -> Iterator[tuple[bool, list[object]]]:
    """Yield each way that is open, as whether it jumps and the stack."""
    if "_IF_" not in operation:
        yield True, stack
        return
    value = stack[-1]
    for jumps in True, False:
        if value is None or isinstance(value, bool):
            holds = value is None if "NONE" in operation else bool(value)
            if jumps != (holds != ("FALSE" in operation or "NOT_NONE" in operation)):
                continue
        yield jumps, stack[:] if jumps and operation.endswith("OR_POP") else stack[:-1]


def _leads_to_raise(listed: Sequence[dis.Instruction], index: int) -> bool:
    ends = ("JUMP", "RETURN", "RAISE", "FOR_ITER", "YIELD")
    found = (s.opname for s in listed[index:] if any(end in s.opname for end in ends))
    return listed[index].opname == "LOAD_GLOBAL" and next(found, "") == "RAISE_VARARGS"
