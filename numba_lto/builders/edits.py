"""Notice that the files of a program's kernels were edited, and start the build server early.

This is loaded while the host is being imported, so it imports neither the host nor NumPy.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterable

from .. import settings
from ..cache.entry import Entry
from ..cache.folder import Folder, user_store
from ..cache.keys import digest
from ..errors import SettingError
from ..process import forks
from .record import program_name

_MOST_FILES = 256
_LARGEST_FILE = 4 << 20
_lock = forks.lock()
_known: "dict[str, _Files]" = {}
"""Those that were read, by the folder of their store."""


def builds_ahead() -> bool:
    chosen = settings.current()
    return chosen.ahead and chosen.cache == "on"


@functools.cache
def start_server_if_edited(host: str) -> None:
    """Start it, if this is the first look at the files. `host` is a folder in ``host/``."""
    with _lock, contextlib.suppress(SettingError, OSError):
        if (
            builds_ahead()
            and (store := user_store()).root not in _known
            and _Files(store).is_edited
        ):
            from .server import SERVER, room

            if room():
                SERVER.start([host])
                SERVER.started_early = True


def note(store: Folder, paths: Iterable[str]) -> None:
    """Note the files that a kernel came from."""
    with _lock, contextlib.suppress(OSError):
        files = _known.get(store.root) or _Files(store)
        files.save(files.hashes | {path: _hash(path) for path in paths if path not in files.hashes})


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
        _known[store.root] = self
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
