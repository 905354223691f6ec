"""Ask C++ for the real inference, and foresee its other questions so that one parse answers all.

A host types one call at a time, and needs each result before it can go on. So a trial of its
inference runs first. There a result that is not known stands for its own ``decltype``, which later
queries of the same compile use. A wrong guess costs another parse, and nothing else.
"""

import collections
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..host.header import Header
from . import inlining, resolution, values
from .calls import Call, Resolved
from .dialect import Dialect
from .inference import Constraint, Inference
from .queries import Answer, Category, Query, layout_of, result_of
from .resolution import RefusalError, RejectedError
from .units import Wrappers
from .uses import REPLACES, Effect
from .values import Leaf, Named, Object, Pointer, Scalar, Unknown, Vector, View
from .variables import assigned

_MOST_LINES = 12
_RESULT = "__nl_q{}::__nl_R"
"""It spells the result of an earlier query in the same compile."""
_NUMBAS_OWN = ("numba", "builtins", "operator", "_operator", "math", "cmath", "numpy")
# A later query passes these as it does numbers, as `queries.cuh` lists them.
_VECTORS = {"float4", *(f"{part}{n}" for part in ("float", "double", "int", "uint") for n in "23")}


class Asking(Inference):
    """Is the real inference."""

    def __init__(self, inferer: Any, dialect: Dialect) -> None:
        super().__init__(inferer, dialect)
        self.wrappers = Wrappers()
        self.replacing: set[Any] = set()
        """The statements that may replace an object, in a function that is not taken in."""
        self.callee: object = None
        """It stands for the overload that the host may be compiling for the current statement."""

    def ask(self, header: Header, subjects: Sequence[Call | Named]) -> list[Answer]:
        about = self.dialect.session.about(header)
        wanted = [result_of(x) if isinstance(x, Call) else layout_of(x) for x in subjects]
        for query in wanted:
            while not (answer := about.known(query)):
                foreseen = _foresee(self.dialect, header)
                if not query.is_for_layout:
                    about.ask(query, [*foreseen.calls, *wanted], foreseen.standing_alone)
                elif asked := [*foreseen.calls]:  # they come first, as they may bring more classes
                    about.ask(asked[0], asked, foreseen.standing_alone)
                else:
                    about.ask(query, [*foreseen.layouts])
            self.wrappers.relied_on[header, query] = answer
        return about.ask_all(wanted)

    def apply(self, constraint: Constraint) -> None:
        """Type a statement, and meet its demands and those of the functions that it calls."""
        statement, kinds, what = constraint.statement, constraint.kinds, constraint.operation
        callees: list[object] = [(what, *kinds[:1])]
        self.callee = callees[0]
        super().apply(constraint)
        if what == "call" and statement not in self.bodies:
            leaves = (leaf for kind in kinds for _, leaf in self.dialect.leaves(kind))
            called = (x.dispatcher for x in leaves if isinstance(x, self._types.Dispatcher))
            callees += (dispatcher.py_func.__code__ for dispatcher in called)
        demands = {demand for callee in callees for demand in self.dialect.demands.get(callee, ())}
        if REPLACES in demands:
            self.replacing.add(statement)
        for demand in demands | {s.demand for s in self.planned.get(statement, ()) if s.demand}:
            stack = self.dialect.target.typing_context.callstack
            outer = (vars(frame.typeinfer).get("_numba_lto_inference", self) for frame in stack)
            for key in self.inferer.func_id.code, *(x.callee for x in outer if x is not self):
                self.dialect.demands.setdefault(key, set()).add(demand)
            if demand is not REPLACES:
                self.check_alignment(constraint.operands, *demand)

    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved:
        start, oracle = f"Cannot use {title} from {header!r}", functools.partial(self.ask, header)
        try:
            return resolution.resolve(call, oracle)
        except RejectedError as rejected:
            lines = [line[:300] for line in str(rejected).splitlines()]
            if (more := len(lines) - _MOST_LINES) > 0:
                lines[_MOST_LINES:] = [f"The error's log has {more} more lines."]
            message = "\n".join([f"{start}:", *lines])
            advice = functools.partial(resolution.advice, call, str(rejected), oracle)
            self.dialect.session.rejections[message] = str(rejected), advice
            raise RefusalError(message) from None
        except RefusalError as refusal:
            raise RefusalError(f"{start}:\n{refusal}") from None

    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        """Compile the function by itself, unless it then turns out to need its caller."""
        session = self.dialect.session
        key = (dispatcher.py_func, *constraint.kinds) if could_inline else ()
        if key not in session.must_inline:
            session.could_inline.append(key)
            try:
                return self.run_erased(constraint)
            except self.dialect.typing_error:
                if key not in session.must_inline:
                    raise
            finally:
                session.could_inline.pop()
        return self.inline(constraint, dispatcher)


class _UnansweredError(Exception):
    """Holds the spelling of the result of a query that a trial has noted."""


class _Foreseen:
    """Holds the questions about one header that trials have left open."""

    def __init__(self) -> None:
        self.calls: dict[Query, Call] = {}
        self.layouts: dict[Query, None] = {}

    def standing_alone(self, answers: Mapping[int, Answer]) -> dict[int, Query]:
        """Return each query as it would be asked, now that the types of its arguments are known."""
        results: dict[str, Any] = {}
        found = {}

        def known(_: int, leaf: Leaf) -> Any:
            if isinstance(leaf, View):
                return View(known(0, leaf.element), leaf.ndim)
            return results[leaf.spelling] if isinstance(leaf, Unknown) else leaf

        for index, (query, guessed) in enumerate(self.calls.items()):
            with contextlib.suppress(KeyError):
                call, answer = guessed.with_leaves(known), answers[index]
                is_number = (isinstance(leaf, Scalar | values.Enum) for leaf in call.leaves)
                if not ("__nl_as_numba" in query.text and all(is_number)):
                    found[index] = result_of(call)
                value = answer.text and resolution.value_of(call.with_form(answer.form), answer)
                if _is_passed_alike(value, answer):
                    results[_RESULT.format(index)] = value
        return found


def _is_passed_alike(value: object, answer: Answer) -> bool:
    """Tell whether a kernel passes a result on with just the type that C++ gave it."""
    if isinstance(value, Pointer):
        name = answer.text.removeprefix("const ").removesuffix(" *")
        return name == values.spell(value.target) or name == "unsigned"
    if isinstance(value, Vector):
        return answer.text in _VECTORS
    if isinstance(value, Scalar):
        return answer.kind == Category.OTHER
    return isinstance(value, Named) and answer.kind != Category.OTHER


class _Trials:
    """Stands in for the typing context. It compiles no device function and runs no extension."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.foreseen = collections.defaultdict[Header, _Foreseen](_Foreseen)
        self.results: dict[object, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dialect.target.typing_context, name)

    def resolve_function_type(self, callee: Any, *given: Any) -> Any:
        module = getattr(getattr(callee, "typing_key", None), "__module__", None) or "numba"
        is_recursive = isinstance(callee, self.dialect.types.RecursiveCall)
        if is_recursive or not module.startswith(_NUMBAS_OWN):
            raise self.dialect.typing_error("This is not foreseen.")
        return self.dialect.target.typing_context.resolve_function_type(callee, *given)

    def infer(self, function_ir: Any, argument_types: Sequence[Any]) -> Any:
        """Return the type of the function's result, if it can be told."""
        errors = self.dialect.module("core.errors")
        make = self.dialect.module("core.typeinfer").TypeInferer
        inferer = make(self, function_ir, errors.WarningsFixer(errors.NumbaWarning))
        inferer._skip_recursion = True
        _Trial(inferer, self)
        with contextlib.suppress(Exception):  # the real inference reports it, if it is real
            for index, pair in enumerate(zip(function_ir.arg_names, argument_types, strict=True)):
                inferer.seed_argument(pair[0], index, pair[1])
            inferer.build_constraint()
            inferer.propagate(raise_errors=False)
            returned = (inferer.typevars[each.name].type for each in inferer._get_return_vars())
            return self.unify_types(*(kind for kind in returned if kind is not None))
        return None


class _Trial(Inference):
    def __init__(self, inferer: Any, trials: _Trials) -> None:
        super().__init__(inferer, trials.dialect)
        self._trials = trials

    def ask(
        self, header: Header, subjects: Sequence[Call | Named], *, may_be_numbas: bool = False
    ) -> list[Answer]:
        foreseen, known = self._trials.foreseen[header], self.dialect.session.about(header).known
        found, unanswered = [], []
        for each in subjects:
            if isinstance(each, Call):
                is_guess = any(isinstance(getattr(x, "element", x), Unknown) for x in each.leaves)
                query = result_of(each, may_be_numbas=may_be_numbas and is_guess)
            else:
                is_guess, query = False, layout_of(each)
            if not is_guess and (answer := known(query)):
                found.append(answer)
            elif isinstance(each, Call):
                foreseen.calls.setdefault(query, each)
                unanswered.append(query)
            else:
                foreseen.layouts[query] = None
        if unanswered:
            raise _UnansweredError(_RESULT.format(list(foreseen.calls).index(unanswered[0])))
        return found

    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved:
        is_arithmetic = effect is Effect.OPERATOR and Object not in map(type, call.leaves)
        oracle = functools.partial(self.ask, header, may_be_numbas=is_arithmetic)
        try:
            return resolution.resolve(call, oracle)
        except _UnansweredError as unanswered:
            return Resolved(call, Unknown(str(unanswered), str(unanswered)))

    def apply(self, constraint: Constraint) -> None:
        with contextlib.suppress(Exception):  # numba-cuda would stop at one of Numba's errors
            super().apply(constraint)

    def run_erased(self, constraint: Constraint, guess: Any = None) -> None:
        """Take an unknown result for a float, or else for an integer. A float then is like it."""
        kinds, types = constraint.kinds, self._types
        unknown = [k for k in kinds if isinstance(getattr(k, "meaning", None), Unknown)]
        try:
            super().run_erased(constraint)
        except Exception:
            super().run_erased(constraint, types.int64)
        is_cast = any(isinstance(kind, types.NumberClass | types.Array) for kind in kinds)
        for variable in assigned(constraint.statement):
            if unknown and not is_cast and self.type_of(variable) == types.float32:
                self.inferer.typevars[variable.name].type = unknown[0]

    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        call, results = constraint.statement.value, self._trials.results
        if not dispatcher._can_compile:
            result = next(iter(self.dialect.overloads(dispatcher).values())).return_type
        else:
            spread = self.type_of(call.vararg) if call.vararg else ()
            given = [*map(self.type_of, call.args), *spread]
            named = {name: self.type_of(variable) for name, variable in call.kws}
            key = dispatcher, tuple(dispatcher._compiler.fold_argument_types(given, named)[1])
            if key not in results:
                results[key] = None
                results[key] = self._trials.infer(inlining.untyped_ir(self.dialect, *key), key[1])
            result = results[key]
        if result is not None:
            self.inferer.add_type(constraint.statement.target.name, result, call.loc)


def _foresee(dialect: Dialect, header: Header) -> _Foreseen:
    """Try each function that is being typed, and return the open questions about the header."""
    trials, session = _Trials(dialect), dialect.session
    if not session.is_looking_ahead:
        session.is_looking_ahead = True
        try:
            # The host's stack gives each of its frames twice.
            for frame in dict.fromkeys(dialect.target.typing_context.callstack):
                trials.infer(frame.typeinfer.func_ir, frame.args)
        finally:
            session.is_looking_ahead = False
    return trials.foreseen[header]
