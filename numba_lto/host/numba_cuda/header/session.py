"""What is known of the headers while one kernel and its device functions are compiled."""

from numba.cuda.core import targetconfig

from ....cache import layers
from ....header.queries import Answer, Query
from ....header.type_queries import TypeQueries
from ....pipeline.request import Options
from ....toolkit import architectures
from ...header import Header
from .. import targets

Answers = dict[tuple[Header, Query], Answer]


class Session:
    def __init__(self, capability: tuple[int, int]) -> None:
        self.capability = capability
        self.relied_on: Answers = {}
        self.methods: set[object] = set()
        """Typing tells a method from a field by how it is used, and lowering must agree."""
        self.is_looking_ahead = False
        self._queries: dict[Header, TypeQueries] = {}
        self._arch = architectures.of_device(capability)

    def about(self, header: Header) -> TypeQueries:
        if header not in self._queries:
            # No option of the kernel's, so that a device function's types suit every kernel.
            request = targets.TOOLKIT.bare_request(repr(header), self._arch, Options())
            self._queries[header] = TypeQueries(header._source, request, layers.current())
        return self._queries[header]


_latest: tuple[object, Session] | None = None


def current() -> Session:
    """Only for a thread that holds Numba's lock. Each outermost compile has flags of its own."""
    global _latest
    flags = targetconfig.ConfigStack()._stk._stack[0]
    capability = targets.current_capability()
    if _latest is None or _latest[0] is not flags or _latest[1].capability != capability:
        _latest = flags, Session(capability)
    return _latest[1]
