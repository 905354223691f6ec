"""The types of calls into a header, and of the members of its objects."""

from collections.abc import Mapping, Sequence

from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.descriptor import cuda_target
from numba.cuda.typing import templates

from ....header import resolution
from ....header.queries import Answer, Query
from . import conversions, look_ahead, session, uses
from .objects import BindingType, CalleeType, MethodType, ObjectType

registry = templates.Registry()


def resolve(use: uses.Use) -> resolution.Resolved:
    current = session.current()
    about = current.about(use.header)

    def known(query: Query) -> Answer | None:
        if answer := about.known(query):
            current.relied_on[use.header, query] = answer
        return answer

    while isinstance(found := resolution.resolve(use.forms, known), resolution.Pending):
        foreseen = look_ahead.foresee(cuda_target.typing_context, current, use.header)
        about.ask(found.queries[0], [*found.queries, *foreseen])
    if isinstance(found, resolution.Rejected):
        raise TypingError(f"Cannot use {use.title} from {use.header!r}:\n{found.reason}")
    return found


def type_call(
    context: object,
    callee: CalleeType | MethodType,
    given: Sequence[types.Type],
    keywords: Mapping[str, object],
) -> templates.Signature:
    if isinstance(callee, MethodType):
        use = uses.method(callee.owner, callee.method, given, keywords)
    else:
        use = uses.call(callee.entity, given, keywords)
    found = resolve(use)
    result = conversions.to_numba(found.result.value, use.header)
    return templates.signature(result, *given, recvr=BindingType(callee, use.header, found))


@registry.register_attr
class _Members(templates.AttributeTemplate):
    key = ObjectType

    def generic_resolve(self, owner: ObjectType, name: str) -> types.Type | None:
        if name == "__call__":  # Numba asks that of whatever is called
            return None
        method, methods = MethodType(owner, name), session.current().methods
        frames = list(self.context.callstack)
        if method in methods or (frames and uses.is_called(frames[0].typeinfer, owner, name)):
            methods.add(method)
            return method
        return conversions.to_numba(resolve(uses.field(owner, name)).result.value, owner.header)
