"""What the cache remembers of a program: its kernels and their signatures, in the order of use."""

import json
import os
import sys
from typing import NamedTuple

from ..cache.entry import Entry
from ..cache.folder import Folder
from ..cache.keys import digest

FORMAT = 1
MOST_USES = 1024
_LONGEST_TEXT = 2048
_MOST_IDLE_RUNS = 4


class Use(NamedTuple):
    """A kernel that was built for a signature."""

    kernel: str
    number: int
    """Tells apart the kernels of one name."""
    signature: str
    """The argument types, as JSON."""


def program_name() -> str:
    """Return the name of the main module, script or notebook, wherever it lies.

    Programs that share a name share a record, and each finds its own kernels in it.
    """
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", None)
    script = getattr(main, "__file__", None) or ""
    notebook = os.environ.get("JPY_SESSION_NAME") if "ipykernel" in sys.modules else None
    return os.path.basename(notebook or module or script)


class Record:
    """The uses of earlier runs, and of this one. One thread at a time may call it."""

    def __init__(self, store: Folder) -> None:
        self.store = store
        self.name = digest("program", str(FORMAT), program_name())
        self.used: dict[Use, None] = {}
        self._earlier = self._read()
        self._guessed: set[Use] = set()
        self._is_saved = True

    def _read(self) -> dict[Use, int]:
        """Return each use, with the number of runs that have since guessed it in vain."""
        entry = self.store.get(self.name)
        try:
            rows = json.loads(entry.blobs[0])["uses"] if entry else []
            return {
                Use(str(kernel), abs(int(number)), str(signature)): int(idle)
                for kernel, number, signature, idle in rows[:MOST_USES]
            }
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return {}

    @property
    def uses(self) -> list[Use]:
        return [*{**self.used, **self._earlier}]

    def __contains__(self, use: object) -> bool:
        return use in self.used or use in self._earlier

    def note_guess(self, use: Use) -> None:
        self._guessed.add(use)
        self._is_saved = False

    def note(self, use: Use, *, was_compiled: bool) -> None:
        """Note a use. A run that only finds what it needs writes nothing before it exits."""
        is_short = len(use.kernel) + len(use.signature) <= _LONGEST_TEXT
        if is_short and use not in self.used and len(self.used) < MOST_USES:
            self.used[use] = None
            if self._earlier.get(use) != 0:
                self._is_saved = False
                if was_compiled:
                    self.save()  # now, since many processes end without their exit handlers

    def save(self) -> None:
        if self._is_saved or not self.used or not os.access(self.store.root, os.W_OK):
            return
        uses = dict.fromkeys(self.used, 0)
        # Read anew, for another process of the program may have written meanwhile.
        for use, idle in self._read().items():
            idle = self._earlier.get(use, 0) + 1 if use in self._guessed else idle
            if idle <= _MOST_IDLE_RUNS:
                uses.setdefault(use, idle)
        rows = [[*use, idle] for use, idle in uses.items()][:MOST_USES]
        self.store.put(self.name, Entry((json.dumps({"format": FORMAT, "uses": rows}).encode(),)))
        self._is_saved = True
