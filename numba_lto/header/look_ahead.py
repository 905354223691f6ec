"""Ask C++ for the real inference, and foresee its other questions so that one parse answers all.

A host types one call at a time, and needs each result before it can go on. So a trial of its
inference runs first. There a result that is not known stands for its own ``decltype``, which later
queries of the same compile use. A wrong guess costs another parse, and nothing else.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..host.header import Header
from . import inlining, queries, resolution, values
from .calls import Call, Resolved, Result
from .dialect import Dialect
from .inference import Constraint, Inference
from .queries import Answer, Kind, Query
from .resolution import RefusalError, RejectedError
from .session import Answers, Rejection
from .type_queries import Batch
from .uses import Effect
from .values import Leaf, Named, Object, Pointer, Scalar, Unknown, Vector, View

_MOST_LINES = 12
_NUMBAS_OWN = ("numba", "builtins", "operator", "_operator", "math", "cmath", "numpy")
# A later query passes these as it does numbers, as `queries.cuh` lists them.
_VECTORS = {"float4", *(f"{part}{n}" for part in ("float", "double", "int", "uint") for n in "23")}


@dataclasses.dataclass
class Asker:
    """Is the `Oracle` of the real inference, which runs the compiler where it must."""

    dialect: Dialect
    header: Header
    relied_on: Answers

    def answers(self, calls: Sequence[Call]) -> list[Answer]:
        return self._ask([*map(queries.result_of, calls)])

    def layout(self, value: Named) -> Answer:
        return self._ask([queries.layout_of(value)])[0]

    def _ask(self, wanted: list[Query]) -> list[Answer]:
        about = self.dialect.session.about(self.header)
        for query in wanted:
            while not about.known(query):
                foreseen = _foresee(self.dialect, self.header)
                # The types come first, since they may bring more classes.
                if query.is_for_layout and not foreseen.calls:
                    about.ask(query, Batch(list(foreseen.layouts)))
                else:
                    asked = [*foreseen.calls, *(q for q in wanted if not q.is_for_layout)]
                    first = asked[0] if query.is_for_layout else query
                    about.ask(first, Batch(asked, foreseen.standing_alone))
        answers = about.ask_all(wanted)
        self.relied_on.update(((self.header, q), a) for q, a in zip(wanted, answers, strict=True))
        return answers


class Asking(Inference):
    """Is the real inference."""

    def __init__(self, inferer: Any, dialect: Dialect) -> None:
        super().__init__(inferer, dialect)
        self.relied_on: Answers = {}

    @staticmethod
    def of(inferer: Any, dialect: Dialect) -> Inference:
        return vars(inferer).get("_numba_lto_inference") or Asking(inferer, dialect)

    def oracle(self, header: Header) -> Asker:
        return Asker(self.dialect, header, self.relied_on)

    def layout(self, header: Header, value: Named) -> Answer:
        return self.oracle(header).layout(value)

    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved:
        start = f"Cannot use {title} from {header!r}"
        try:
            return resolution.resolve(call, self.oracle(header))
        except RejectedError as rejected:
            lines = [line[:300] for line in str(rejected).splitlines()]
            if (more := len(lines) - _MOST_LINES) > 0:
                lines[_MOST_LINES:] = [f"The error's log has {more} more lines."]
            message = "\n".join([f"{start}:", *lines])
            advice = functools.partial(resolution.advice, call, str(rejected), self.oracle(header))
            self.dialect.session.rejections[message] = Rejection(str(rejected), advice)
            raise RefusalError(message) from None
        except RefusalError as refusal:
            raise RefusalError(f"{start}:\n{refusal}") from None

    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        """Compile the function by itself, unless it then turns out to need its caller."""
        session = self.dialect.session
        key = (dispatcher.py_func, *map(self.type_of, constraint.operands)) if could_inline else ()
        if key not in session.must_inline:
            session.could_inline.append(key)
            try:
                self.run_erased(constraint)
                if dispatcher.py_func in self.dialect.replacing:
                    self.dialect.replacing.add(self.inferer.func_id.func)
                return None
            except self.dialect.typing_error:
                if key not in session.must_inline:
                    raise
            finally:
                session.could_inline.pop()
        return self.inline(constraint, dispatcher)


class _UnansweredError(Exception):
    """Holds the position of a query that a trial has noted."""


class _Foreseen:
    """Is the `Oracle` of a trial, which notes the open questions about one header."""

    def __init__(self, dialect: Dialect, header: Header) -> None:
        self.calls: dict[Query, Call] = {}
        self.layouts: dict[Query, None] = {}
        self.may_be_numbas = False
        self._about = dialect.session.about(header)

    def answers(self, calls: Sequence[Call]) -> list[Answer]:
        found, positions = [], []
        for call in calls:
            is_certain = not any(isinstance(getattr(x, "element", x), Unknown) for x in call.leaves)
            query = queries.result_of(call, may_be_numbas=self.may_be_numbas and not is_certain)
            if is_certain and (answer := self._about.known(query)):
                found.append(answer)
            else:
                self.calls.setdefault(query, call)
                positions.append(list(self.calls).index(query))
        if positions:
            raise _UnansweredError(positions[0])
        return found

    def layout(self, value: Named) -> Answer | None:
        query = queries.layout_of(value)
        if not (answer := self._about.known(query)):
            self.layouts[query] = None
        return answer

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
                    found[index] = queries.result_of(call)
                value = answer.text and resolution.value_of(call.with_form(answer.form), answer)
                if _is_passed_alike(value, answer):
                    results[queries.result_at(index)] = value
        return found


def _is_passed_alike(value: object, answer: Answer) -> bool:
    """Tell whether a kernel passes a result on with just the type that C++ gave it."""
    if isinstance(value, Pointer):
        name = answer.text.removeprefix("const ").removesuffix(" *")
        return name == values.spell(value.target) or name == "unsigned"
    if isinstance(value, Vector):
        return answer.text in _VECTORS
    if isinstance(value, Scalar):
        return answer.kind == Kind.OTHER
    return isinstance(value, Named) and answer.kind != Kind.OTHER


class _Trials:
    """Stands in for the typing context. It compiles no device function and runs no extension."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.foreseen = functools.cache(functools.partial(_Foreseen, dialect))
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

    def layout(self, header: Header, value: Named) -> Answer | None:
        return self._trials.foreseen(header).layout(value)

    def resolve(self, header: Header, call: Call, title: str, effect: Effect) -> Resolved:
        foreseen = self._trials.foreseen(header)
        is_arithmetic = not any(isinstance(leaf, Object) for leaf in call.leaves)
        foreseen.may_be_numbas = effect is Effect.OPERATOR and is_arithmetic
        try:
            return resolution.resolve(call, foreseen)
        except _UnansweredError as unanswered:
            name = queries.result_at(*unanswered.args)
            return Resolved(call, Result(Unknown(name, name)))

    def apply(self, constraint: Constraint) -> None:
        with contextlib.suppress(Exception):  # numba-cuda would stop at one of Numba's errors
            super().apply(constraint)

    def run_erased(self, constraint: Constraint, guess: Any = None) -> None:
        """Take an unknown result for a float, or else for an integer. A float then is like it."""
        statement, types = constraint.statement, self._types
        kinds = [*map(self.type_of, constraint.operands)]
        unknown = [k for k in kinds if isinstance(getattr(k, "meaning", None), Unknown)]
        try:
            super().run_erased(constraint)
        except Exception:
            super().run_erased(constraint, types.int64)
        is_cast = any(isinstance(kind, types.NumberClass | types.Array) for kind in kinds)
        if unknown and not is_cast and type(statement).__name__ == "Assign":
            target = self.inferer.typevars[statement.target.name]
            target.type = unknown[0] if target.type == types.float32 else target.type

    def call(self, constraint: Constraint, dispatcher: Any, could_inline: bool) -> None:
        call, results = constraint.statement.value, self._trials.results
        if not dispatcher._can_compile:
            result = self.dialect.signatures(dispatcher)[0].return_type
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
            for frame in list(dialect.target.typing_context.callstack):
                trials.infer(frame.typeinfer.func_ir, frame.args)
        finally:
            session.is_looking_ahead = False
    return trials.foreseen(header)
