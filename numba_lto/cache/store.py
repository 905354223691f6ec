"""A folder of entries, shared between processes."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from . import entry as entries
from .entry import Entry

_LEDGER_UNIT = 1024
_ABANDONED_AFTER = 3600
_warned: dict[str, object] = {}


class StoredFile(NamedTuple):
    used: float
    size: int
    path: str


def default_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("numba_lto", appauthor=False)


class Store:
    def __init__(self, root: str, size_limit: int | None = None, *, read_only: bool = False):
        self.root = root
        self.size_limit = size_limit
        self._read_only = read_only
        self._folder = os.path.join(root, f"v{entries.FORMAT}")
        self._locks = os.path.join(self._folder, "locks")
        self._ledger = os.path.join(self._folder, "usage")

    def _path(self, name: str) -> str:
        return f"{self._folder}{os.sep}{name[:2]}{os.sep}{name[2:]}"

    def get(self, name: str) -> Entry | None:
        path = self._path(name)
        try:
            with open(path, "rb", buffering=0) as file:
                found = entries.decode(name, file.readall())
        except OSError:
            return None
        if found and not self._read_only:
            with contextlib.suppress(OSError):
                os.utime(path)  # the modification time orders eviction
        return found

    def put(self, name: str, entry: Entry) -> None:
        # No fsync: after a power cut the checksum turns a torn entry into a miss.
        data = entries.encode(name, entry)
        path = self._path(name)
        temporary = f"{path}.{os.urandom(6).hex()}.tmp"
        try:
            self._make_folder(os.path.dirname(path))
            with open(temporary, "xb") as file:
                file.write(data)
            os.replace(temporary, path)
            self._account(len(data))
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            self._cannot_write(error)

    @contextlib.contextmanager
    def building(self, name: str, timeout: float) -> Iterator[None]:
        """Keep other processes from building the same entry. The lock dies with its process."""
        import filelock  # slow to import, and a hit does not need it

        path = os.path.join(self._locks, name)
        lock = filelock.FileLock(path)
        # Without the lock, the worst outcome is that the entry is built twice. That also goes
        # for the race in deleting the lock file. `put` reports a folder that cannot be written.
        with contextlib.suppress(OSError, NotImplementedError):
            self._make_folder(self._locks)
            lock.acquire(timeout=timeout, poll_interval=0.02)
        try:
            yield
        finally:
            if lock.is_locked:
                with contextlib.suppress(OSError):
                    os.unlink(path)
                lock.release()

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            os.makedirs(self.root, mode=0o700, exist_ok=True)
            os.makedirs(folder, exist_ok=True)

    def _cannot_write(self, error: OSError) -> None:
        if _warned.setdefault(self.root, error) is error:
            warnings.warn(
                f"numba_lto cannot write to its cache in {self.root}: {error.strerror or error}. "
                "Kernels work, but are compiled again at the next start. Free some space, or "
                "point NUMBA_LTO_CACHE_DIR at a folder that can be written.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _account(self, size: int) -> None:
        # The ledger grows by a byte for each KiB written. Appending needs no lock, and its
        # length tells the size of the store without a walk over the entries.
        if self.size_limit is None:
            return
        with open(self._ledger, "ab", buffering=0) as ledger:
            is_new = ledger.tell() == 0
            ledger.write(bytes(-(-size // _LEDGER_UNIT)))
            is_full = ledger.tell() * _LEDGER_UNIT > self.size_limit
        if is_new or is_full:
            self.prune(self.size_limit * 9 // 10 if is_full else self.size_limit)

    def files(self) -> list[StoredFile]:
        found = []
        for shard in _listing(self._folder):
            if len(shard.name) == 2:
                for file in _listing(shard.path):
                    with contextlib.suppress(OSError):
                        status = file.stat()
                        found.append(StoredFile(status.st_mtime, status.st_size, file.path))
        return found

    def prune(self, size: int) -> list[StoredFile]:
        """Delete the least recently used entries until the rest fit in `size`. Return them."""
        if not os.path.isdir(self._folder):
            return []
        counted = os.path.getsize(self._ledger) if os.path.exists(self._ledger) else 0
        files = sorted(self.files(), reverse=True)
        abandoned = time.time() - _ABANDONED_AFTER
        deleted = []
        units = kept_units = 0
        for file in files:
            units += -(-file.size // _LEDGER_UNIT)
            if file.path.endswith(".tmp"):
                keep = file.used > abandoned
            else:
                keep = units * _LEDGER_UNIT <= size
            if keep:
                kept_units += -(-file.size // _LEDGER_UNIT)
            else:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(file.path)
                    deleted.append(file)
        for lock in _listing(self._locks):
            with contextlib.suppress(OSError):
                if lock.stat().st_mtime < abandoned:
                    os.unlink(lock.path)
        with open(self._ledger, "ab", buffering=0) as ledger:
            ledger.truncate(kept_units + max(ledger.tell() - counted, 0))
        return deleted

    def seal(self) -> None:
        """Remove what only writers need."""
        with contextlib.suppress(OSError):
            os.unlink(self._ledger)
        with contextlib.suppress(OSError):
            os.rmdir(self._locks)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return []
