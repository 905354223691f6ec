"""What the program and a builder say to each other. A builder first says its process id."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from .. import settings
from ..binaries.model import Arch
from ..cache import bundles
from ..kernels import decorated, source_tier
from ..process import activity
from ..proof.values import Unprovable
from ..toolkit import libraries

IDLE = "idle"
"""The builder waits for another process. It says so again at the end, which has a reply."""


class Surroundings(NamedTuple):
    """What a build reads of its process, apart from the host."""

    variables: Mapping[str, str]
    chosen: settings.Settings
    folder: str
    main_module: str
    declared_names: tuple[str, ...]
    tools: tuple[libraries.Library, ...]

    @classmethod
    def of_program(cls) -> "Surroundings":
        # The program uploads what it uses, and a builder makes no guesses of its own.
        chosen = replace(settings.current(), bundles=bundles.folders(), remote=None, ahead=False)
        return cls(
            {**os.environ, "CUDA_VISIBLE_DEVICES": ""},
            chosen,
            os.getcwd(),
            source_tier.importable_name("__main__"),
            tuple(decorated.declared_names),
            tuple(map(libraries.find, libraries.TITLES)),
        )

    def adopt(self) -> None:
        for theirs in self.tools:
            if theirs.identity != (ours := libraries.find(theirs.name)).identity:
                raise Unprovable(f"the program has loaded {theirs.path}, and not {ours.path}")
        if os.environ != self.variables:
            os.environ.clear()
            os.environ.update(self.variables)
        settings.fix(self.chosen)
        os.chdir(self.folder)
        sys.modules["__main__"].__file__ = f"{self.main_module}.py"
        decorated.declared_names.update(dict.fromkeys(self.declared_names))


class Order(NamedTuple):
    """The program asks for a kernel."""

    surroundings: Surroundings
    host: str
    settings: Mapping[str, object]
    extensions: bytes
    kernel: bytes
    """The kernel and its argument types. They may refer to all that was packed before."""
    arch: Arch
    key_parts: Mapping[str, str]
    """What the proof gave in the program."""


class Done(NamedTuple):
    """The builder has finished an order. It has a report, or else an obstacle."""

    report: activity.KernelReport | None
    obstacle: str
    runs: Mapping[str, int]
    """How often each compiler ran for it."""
