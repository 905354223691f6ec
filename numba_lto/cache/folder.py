"""A folder of entries, shared between processes."""

import contextlib
import os
import re
import stat
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import settings
from ..errors import SettingError
from ..process.activity import Origin
from . import entry as entries
from . import locks
from .entry import Entry

_LEDGER_UNIT = 1024
_ABANDONED_AFTER = 3600
_FEW_SHARDS = 128  # about 180 entries fill that many
_EVICTOR = "numba_lto eviction"
_warned: dict[str, OSError] = {}


class StoredFile(NamedTuple):
    used: float
    size: int
    path: str


def user_store() -> "Folder":
    chosen = settings.current()
    if not (root := chosen.cache_dir or ""):
        import platformdirs

        with contextlib.suppress(RuntimeError):
            root = platformdirs.user_cache_dir("numba_lto", appauthor=False)
    if not os.path.isabs(root):
        raise SettingError(
            "numba_lto has no cache, because this user has no home folder. "
            "Point NUMBA_LTO_CACHE_DIR at a folder that can be written."
        )
    return Folder(root, chosen.cache_size)


class Folder:
    def __init__(self, root: str, size_limit: int | None = None, *, read_only: bool = False):
        self.root, self._size_limit, self._read_only = root, size_limit, read_only
        self._folder = os.path.join(root, f"v{entries.FORMAT}")
        self._ledger = os.path.join(self._folder, "usage")

    def _path(self, name: str) -> str:
        return f"{self._folder}{os.sep}{name[:2]}{os.sep}{name[2:]}"

    def get(self, name: str) -> Entry | None:
        path, found = self._path(name), None
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if file.read(len(entries.HEAD)) == entries.HEAD:  # any other file is left unread
                file.seek(0)
                found = entries.decode(name, file.readall())
            if found and self._read_only:
                found.origin = Origin.BUNDLE
            elif found:
                os.utime(path)  # the modification time orders eviction
        return found

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Entry]]:
        return ((name, entry) for name in names if (entry := self.get(name)))

    def put(self, name: str, entry: Entry) -> None:
        """Write an entry, or warn once that this folder cannot be written."""
        with self._warning_once():
            self.write(name, entry)

    def write(self, name: str, entry: Entry) -> None:
        # No fsync: after a power cut the checksum turns a torn entry into a miss.
        data, entry.name, path = entries.encode(name, entry), name, self._path(name)
        temporary = f"{path}.{os.urandom(6).hex()}.tmp"
        self._make_folder(os.path.dirname(path))
        try:
            with open(temporary, "xb") as file:
                file.write(data)
            os.replace(temporary, path)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        if self._size_limit is not None:
            self._account(len(data), self._size_limit)

    def building(self, name: str, timeout: float) -> contextlib.AbstractContextManager[None]:
        """Keep other processes from building the same entry. At worst it is built twice."""
        with contextlib.suppress(OSError):  # `put` reports a folder that cannot be written
            self._make_folder(self._folder)
        return locks.holding(os.path.join(self._folder, "lock"), name, timeout)

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            os.makedirs(self.root, mode=0o700, exist_ok=True)
            os.makedirs(folder, exist_ok=True)

    @contextlib.contextmanager
    def _warning_once(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if _warned.setdefault(self.root, error) is error:
                message = (
                    f"numba_lto cannot write to its cache in {self.root}: "
                    f"{error.strerror or error}. Kernels work, but are compiled again at the next "
                    "start. Free some space, or point NUMBA_LTO_CACHE_DIR at a writable folder."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _account(self, size: int, limit: int) -> None:
        """Count a write, and evict if it has filled the store. A large one does so on a thread."""
        # The ledger grows by a byte for each KiB written. Appending needs no lock, and its
        # length tells the size of the store without a walk over the entries.
        if not self._owns_ledger():
            raise FileExistsError(f"{self._ledger} is not one of its files")
        with open(self._ledger, "ab", buffering=0) as ledger:
            is_new = ledger.tell() == 0
            ledger.write(bytes(_units(size)))
            is_full = ledger.tell() * _LEDGER_UNIT > limit
        if not (is_new or is_full):
            return
        prune, goal = self._warning_once()(self.prune), limit * 9 // 10 if is_full else limit
        if len(os.listdir(self._folder)) < _FEW_SHARDS:
            prune(goal)
        elif not any(thread.name == _EVICTOR for thread in threading.enumerate()):
            with contextlib.suppress(RuntimeError):  # with no thread, a later write evicts
                threading.Thread(target=prune, args=[goal], name=_EVICTOR, daemon=False).start()

    def _owns_ledger(self) -> bool:
        return not os.path.lexists(self._ledger) or _is_ours(self._ledger, b"")

    def files(self) -> list[StoredFile]:
        """List the entries, whole or half written. Whatever else is in the folder is left out."""
        return [file for file in self._named_as_entries() if _is_ours(file.path, entries.HEAD)]

    def _named_as_entries(self) -> Iterator[StoredFile]:
        for shard in _listing(self._folder, r"[0-9a-f]{2}"):
            for file in _listing(shard.path, r"[0-9a-f]{62}(\.[0-9a-f]{12}\.tmp)?"):
                with contextlib.suppress(OSError):
                    status = file.stat(follow_symlinks=False)
                    yield StoredFile(status.st_mtime, status.st_size, file.path)

    def names(self) -> list[str]:
        return ["".join(file.path.split(os.sep)[-2:]) for file in self.files()]

    def remove(self, name: str) -> None:
        os.unlink(self._path(name))
        with contextlib.suppress(OSError):
            os.rmdir(os.path.dirname(self._path(name)))

    def prune(self, size: int) -> list[StoredFile]:
        """Delete the least recently used entries until the rest fit in `size`. Return them."""
        if not os.path.isdir(self._folder):
            return []
        counted = os.path.getsize(self._ledger) if os.path.exists(self._ledger) else 0
        files, deleted = sorted(self._named_as_entries()), []
        units, abandoned = sum(_units(file.size) for file in files), time.time() - _ABANDONED_AFTER
        for file in files:
            if not threading.main_thread().is_alive():  # the exit waits, so do only what is needed
                size = max(size, (self._size_limit or 0) * 99 // 100)
            is_partial = file.path.endswith(".tmp")
            is_due = file.used <= abandoned if is_partial else units * _LEDGER_UNIT > size
            if is_due and _is_ours(file.path, entries.HEAD):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(file.path)
                    deleted.append(file)
            units -= _units(file.size) if is_due else 0
        if self._owns_ledger():
            with open(self._ledger, "ab", buffering=0) as ledger:
                ledger.truncate(units + max(ledger.tell() - counted, 0))
        return deleted


def _units(size: int) -> int:
    return -(-size // _LEDGER_UNIT)


def _is_ours(path: str, head: bytes) -> bool:
    """Tell whether it is a plain file that starts with `head`, or what a power cut left of it."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb", buffering=0) as file:
                start = file.read(4096)
            return head.startswith(start.rstrip(b"\0")) or (bool(head) and start.startswith(head))
    return False


def _listing(folder: str, pattern: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        return [found for found in listing if re.fullmatch(pattern, found.name)]
    return []
