"""Notice that the files of a program's kernels were edited, and start the build server early.

This is loaded while the host is being imported, so it imports neither the host nor NumPy.
"""

import contextlib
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


def builds_ahead() -> bool:
    chosen = settings.current()
    return chosen.ahead and chosen.cache == "on"


class Files:
    """The files that this program's kernels came from, each with the hash that it last had."""

    def __init__(self) -> None:
        self._lock = forks.lock()
        self._hashes: dict[str, str] = {}
        self._place: tuple[str, str] | None = None
        self._has_looked = False

    def start_server_if_edited(self, host: str) -> None:
        """Look once in a process. `host` is a folder in ``host/``."""
        with self._lock, contextlib.suppress(SettingError, OSError):
            has_looked, self._has_looked = self._has_looked, True
            if not has_looked and builds_ahead() and self._read(user_store()):
                from .server import SERVER, room

                if room():
                    SERVER.start([host])
                    SERVER.started_early = True

    def note(self, paths: Iterable[str]) -> None:
        with self._lock, contextlib.suppress(SettingError, OSError):
            if builds_ahead():
                self._read(store := user_store())
                if new := [path for path in paths if path not in self._hashes]:
                    found = self._hashes | {path: _hash(path) for path in new}
                    self._save(store, dict([*found.items()][-_MOST_FILES:]))

    def _read(self, store: Folder) -> bool:
        """Return whether a file has changed since the last run, if this is the first to ask."""
        if self._place and self._place[0] == store.root:
            return False
        # Programs share a record by their name, but a project's files are its own.
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self._place = store.root, digest("files", program_name(), script or os.getcwd())
        entry = store.get(self._place[1])
        self._hashes = earlier = dict(entry.notes.get("files", ())) if entry else {}
        now = {path: _hash(path) for path in earlier}
        if now != earlier:
            self._save(store, now)
        return any(now[path] not in ("", earlier[path]) for path in now)

    def _save(self, store: Folder, hashes: dict[str, str]) -> None:
        assert self._place
        self._hashes = hashes
        if os.access(store.root, os.W_OK):
            store.put(self._place[1], Entry((), {"files": hashes}))


def _hash(path: str) -> str:
    """Return an empty string for a file that is gone, or too large to read at every start."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE:
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


FILES = Files()
