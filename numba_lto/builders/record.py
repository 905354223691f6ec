"""What the cache remembers of a program: the kernels that it used, and their files.

This is loaded while the host is being imported, so it imports neither the host nor NumPy.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from .. import settings
from ..cache.entry import Entry
from ..cache.folder import Folder, user_store
from ..cache.keys import digest
from ..errors import SettingError
from ..process import forks

FORMAT = 1
MOST_USES = 1024
_LONGEST_TEXT = 2048
_MOST_IDLE_RUNS = 4
_MOST_FILES = 256
_LARGEST_FILE = 4 << 20
_lock = forks.lock()
_files: "dict[str, _Files]" = {}
"""Those that were read, by the folder of their store."""


class Use(NamedTuple):
    """A kernel that was built for a signature."""

    kernel: str
    number: int
    """Tells apart the kernels of one name."""
    signature: str
    """The argument types, as JSON."""


def builds_ahead() -> bool:
    chosen = settings.current()
    return chosen.ahead and chosen.cache == "on"


@functools.cache
def start_server_if_edited(host: str) -> None:
    """Start it if the first look at the files shows an edit. `host` is a folder in ``host/``."""
    with _lock, contextlib.suppress(SettingError, OSError):
        if not builds_ahead() or (store := user_store()).root in _files:
            return
        # With a single kernel there is nothing to build beside it.
        if _Files(store).is_edited and len(Record(store).uses) > 1:
            from .server import SERVER, room

            if room():
                SERVER.start([host])
                SERVER.started_early = True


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

    def note_files(self, paths: Iterable[str]) -> None:
        with _lock, contextlib.suppress(OSError):
            files = _files.get(self.store.root) or _Files(self.store)
            files.save(files.hashes | {p: _hash(p) for p in paths if p not in files.hashes})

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


class _Files:
    """The files that this program's kernels came from, each with the hash that it last had."""

    def __init__(self, store: Folder) -> None:
        # Programs share a record by their name, but a project's files are its own.
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self._store, self._name = store, digest("files", program_name(), script or os.getcwd())
        entry = store.get(self._name)
        self.hashes: dict[str, str] = dict(entry.notes.get("files", ())) if entry else {}
        now = {path: _hash(path) for path in self.hashes}
        self.is_edited = any(now[path] not in ("", self.hashes[path]) for path in now)
        _files[store.root] = self
        self.save(now)

    def save(self, hashes: dict[str, str]) -> None:
        if hashes != self.hashes:
            self.hashes = dict([*hashes.items()][-_MOST_FILES:])
            if os.access(self._store.root, os.W_OK):
                self._store.put(self._name, Entry((), {"files": self.hashes}))


def _hash(path: str) -> str:
    """Return an empty string for a file that is gone, or too large to read at every start."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE:
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
