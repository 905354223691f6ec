"""What ``numba-lto build`` and ``numba-lto run --bundle`` change in the rest of the package."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DRAFT_VARIABLE = "_NUMBA_LTO_DRAFT"


class Draft(NamedTuple):
    """A working copy of a bundle. The program and its children save into it all that they use."""

    folder: str
    is_portable: bool
    architectures: list[str]
    """Each kernel is also built for these."""

    def tell(self, topic: str, value: object) -> None:
        """Leave a line for the process that completes the bundle, since this one may be killed."""
        path = os.path.join(self.folder, "journal")  # it is gone if the command has ended
        with contextlib.suppress(FileNotFoundError), open(path, "ab", buffering=0) as journal:
            journal.write(f"{json.dumps([topic, value])}\n".encode())

    def told(self, topic: str) -> list[Any]:
        with open(os.path.join(self.folder, "journal"), "rb") as journal:
            lines = map(json.loads, sorted(set(journal)))
        return [value for about, value in lines if about == topic]


@dataclass
class Takeover:
    """The process imports modules only to build their kernels, so each kernel stays lazy."""

    kernels: dict[Any, list[object]] = field(default_factory=dict)
    """Each that was decorated, with the signatures that it was given."""
    modules: list[str] = field(default_factory=list)
    """Those that the command has named."""
    gpu_askers: list[str] | None = None
    """While it is a list, ``cuda.is_available()`` says yes and adds the module that asked."""


current: Takeover | None = None
draft = Draft(*json.loads(os.environ[DRAFT_VARIABLE])) if DRAFT_VARIABLE in os.environ else None
