"""What is known of the headers while one kernel and its device functions are compiled."""

from collections.abc import Callable
from typing import NamedTuple

from ..cache import layers
from ..host.header import Header
from ..host.numba_core.toolkit import Toolkit
from ..pipeline.request import Options
from ..toolkit import architectures, libraries
from .queries import Answer, Query
from .type_queries import TypeQueries

Answers = dict[tuple[Header, Query], Answer]


class Rejection(NamedTuple):
    """Holds what is added to a typing error, if that turns out to be the one that is raised."""

    log: str
    advice: Callable[[], str]


class Session:
    def __init__(self, toolkit: Toolkit, capability: tuple[int, int]) -> None:
        self.capability = capability
        self.rejections: dict[str, Rejection] = {}
        """They go by the message."""
        self.is_looking_ahead = False
        self.could_inline: list[tuple[object, ...]] = []
        """The Python function and the types of each call that is being compiled, if it could."""
        self.must_inline: set[object] = set()
        """Those of them that turned out to need it."""
        self._queries: dict[Header, TypeQueries] = {}
        self._toolkit = toolkit

    def about(self, header: Header) -> TypeQueries:
        if header not in self._queries:
            # No option of the kernel's, so that a device function's types suit every kernel.
            # With no GPU, a function with a signature is typed for a default that may be too old.
            oldest = divmod(min(libraries.supported_architectures()), 10)
            arch = architectures.of_device(max(self.capability, oldest))
            request = self._toolkit.bare_request(repr(header), arch, Options())
            self._queries[header] = TypeQueries(header._source, request, layers.current())
        return self._queries[header]
