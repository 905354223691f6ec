"""Foresee the other calls into a header, so that one parse of it answers for them all.

Numba types one call at a time, and needs each result before it can go on. So a copy of its type
inference runs first, with a guess for each result that is not known. Only the queries that it
comes upon are kept: a wrong guess costs another parse, and nothing else.
"""

import contextlib
from collections.abc import Mapping, Sequence

from numba.cuda import compiler, types, typing
from numba.cuda.core import errors, ssa
from numba.cuda.core.typeinfer import TypeInferer

from ....header import queries, resolution
from ....header.queries import Query
from ....header.values import Braced, Functor, Object, Pointer
from ...header import Class, Header
from . import conversions, uses
from .objects import CalleeType, MethodType, ObjectType
from .session import Session

_DEEPEST_CALL = 8
_NUMBAS_OWN = {"numba", "numba_cuda", "builtins", "operator", "_operator", "math", "cmath", "numpy"}


def foresee(context: typing.BaseContext, session: Session, header: Header) -> list[Query]:
    if session.is_looking_ahead:
        return []
    trial = _Trial(context, session)
    session.is_looking_ahead = True
    try:
        for frame in list(context.callstack):
            trial.infer(frame.typeinfer.func_ir, frame.args)
    finally:
        session.is_looking_ahead = False
    return [query for asked, query in trial.queries if asked == header]


class _Trial:
    """Stands in for the typing context. It compiles no device function and runs no extension."""

    def __init__(self, context: typing.BaseContext, session: Session) -> None:
        self.queries: dict[tuple[Header, Query], None] = {}
        self._context = context
        self._session = session
        self._inferers: list[TypeInferer] = []
        self._results: dict[object, types.Type | None] = {}

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def infer(self, function_ir: object, argument_types: Sequence[types.Type]) -> types.Type | None:
        inferer = TypeInferer(self, function_ir, errors.WarningsFixer(errors.NumbaWarning))
        inferer._skip_recursion = True
        self._inferers.append(inferer)
        try:
            for index, (name, kind) in enumerate(
                zip(inferer.func_ir.arg_names, argument_types, strict=True)
            ):
                inferer.seed_argument(name, index, kind)
            inferer.build_constraint()
            inferer.propagate(raise_errors=False)
            returned = (inferer.typevars[result.name].type for result in inferer._get_return_vars())
            return self._context.unify_types(*map(types.unliteral, filter(None, returned)))
        except Exception:  # the real inference reports it, if it is real
            return None
        finally:
            self._inferers.pop()

    def resolve_getattr(self, owner: types.Type, name: str) -> types.Type | None:
        if not isinstance(owner, ObjectType):
            return self._context.resolve_getattr(owner, name)
        if uses.is_called(self._inferers[-1], owner, name):
            return MethodType(owner, name)
        return self._result(uses.field(owner, name), types.float32)

    def resolve_setattr(self, owner: types.Type, name: str, value: types.Type) -> object:
        if isinstance(owner, ObjectType):
            self._result(uses.field(owner, name), value)
        return typing.signature(types.void, owner, value)

    def resolve_function_type(
        self, callee: types.Type, given: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> object:
        if isinstance(callee, types.RecursiveCall):  # any function that is being compiled
            callee = callee.dispatcher_type
        if isinstance(callee, CalleeType):
            use = uses.call(callee.entity, given, keywords)
            result = self._result(use, _guess(callee, use))
        elif isinstance(callee, MethodType):
            use = uses.method(callee.owner, callee.method, given, keywords)
            result = self._result(use, types.float32)
        elif isinstance(callee, types.Dispatcher):
            result = self._device_function(callee, given, keywords)
        elif _is_numbas_own(callee):
            return self._context.resolve_function_type(callee, given, keywords)
        else:
            result = None
        if result is None:
            raise errors.TypingError("not foreseen")
        return typing.signature(result, *given)

    def _result(self, use: uses.Use, guess: types.Type) -> types.Type | None:
        known = self._session.about(use.header).known
        found = resolution.resolve(use.forms, known)
        if isinstance(found, resolution.Pending):
            pending = found.queries
            if found.likely is None and isinstance(guess, ObjectType):
                pending = [*pending, queries.result_is_named(use.forms[0], guess.value.spelling)]
            self.queries |= {(use.header, query): None for query in pending}
            if found.likely is None:
                return guess
            found = found.likely
        if isinstance(found, resolution.Rejected):
            return None
        return conversions.to_numba(found.result.value, use.header)

    def _device_function(
        self, callee: types.Dispatcher, given: Sequence[types.Type], keywords: Mapping[str, object]
    ) -> types.Type | None:
        dispatcher = callee.dispatcher
        if not dispatcher._can_compile:
            return next((r.signature.return_type for r in dispatcher.overloads.values()), None)
        _, folded = dispatcher.fold_argument_types([*map(types.unliteral, given)], keywords)
        key = dispatcher, tuple(folded)
        if key not in self._results and len(self._inferers) < _DEEPEST_CALL:
            self._results[key] = None
            with contextlib.suppress(Exception):
                function_ir = ssa.reconstruct_ssa(compiler.run_frontend(dispatcher.py_func))
                self._results[key] = self.infer(function_ir, folded)
        return self._results.get(key)


def _is_numbas_own(callee: types.Type) -> bool:
    module = getattr(getattr(callee, "typing_key", None), "__module__", None) or "numba"
    return module.partition(".")[0] in _NUMBAS_OWN


def _guess(callee: CalleeType, use: uses.Use) -> types.Type:
    """A constructor gives its class, and most functions the type of their first argument."""
    if isinstance(callee.entity, Class):
        return ObjectType(use.header, Object(callee.entity.text, 1, 1, callee.entity.text))
    for value in use.forms[0].arguments:
        if isinstance(value, Pointer) and value.target:
            return conversions.to_numba(value.target, use.header)
        if not isinstance(value, Braced | Functor):
            return conversions.to_numba(value, use.header)
    return types.float32
