"""The remote cache: a store that a team shares, and that a build can always do without.

It is opened at the first local miss. It then starts to download all that the program used in its
last run, and uploads what the program uses and the remote lacks, whichever process built it.
"""

import atexit
import collections
import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from ..process import forks
from ..process.activity import logger
from ..process.concurrency import about_to_wait
from . import identity
from .entry import Entry, Store, free_name
from .keys import digest
from .remote_files import ENTRY_LIMIT, Refused, RemoteFiles
from .remote_timing import Patience, Queue

_MOST_REMEMBERED = 1024
_SLOW = "it answers too slowly, or not at all"
_FIXES = {
    "use": "Check the URL, the network and the credentials, or unset NUMBA_LTO_REMOTE.",
    "write to": "Check that it exists and takes uploads, or set NUMBA_LTO_REMOTE_READ_ONLY=1.",
    "gain from": "Give NUMBA_LTO_REMOTE and NUMBA_LTO_REMOTE_KEY the values that its writers have.",
}


class _Download:
    def __init__(self) -> None:
        self.claim = threading.Lock()  # the thread that downloads takes it for good
        self.done = threading.Event()
        self.entry: Entry | None = None


class Remote:
    program: str | None = None
    """The name of the entry that lists what this program used."""
    nearby: Sequence[Store] = ()
    """What these stores have is not downloaded ahead."""

    def __init__(self, url: str, key: str, size_limit: int, *, read_only: bool) -> None:
        self.files = RemoteFiles(url, key, size_limit)
        self._may_read, self._may_write = True, not read_only
        self._has_answered = self._has_warned = False
        self._read_error = ""
        """Why a read failed, until the next request succeeds."""
        self._problem: tuple[str, str] | None = None
        """The first that came up, and its fix."""
        self._downloads: dict[str, _Download] = {}
        self._remembered: dict[str, None] = {}
        self._guessed_bytes = 0
        self._lock = forks.lock()
        self._start_afresh()
        forks.reset_in_child(self._start_afresh)

    def _start_afresh(self) -> None:
        self._is_open = False
        self._reads, self._writes, self._patience = Queue(), Queue(), Patience()
        self._downloads = {n: d for n, d in self._downloads.items() if d.done.is_set()}
        self._used: dict[tuple[str, object], str | None] = {}
        """For each entry and variant, its name in the remote, or a guess at that."""
        self._backlog = collections.deque[Callable[[], None]](maxlen=_MOST_REMEMBERED)

    def note_kernel(self, description: str) -> None:
        """Name the program after its first kernel, which is the same on every machine."""
        self.program = self.program or digest("program", identity.own(), description)

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Entry]]:
        # The variant that was used last time most often holds, which spares asking for the others.
        self._open()
        expected = [name for name in names if name in self._remembered]
        for group in expected, [name for name in names if name not in expected]:
            for name, download in [(name, self._start(name)) for name in reversed(group)][::-1]:
                if self._may_read and not download.done.is_set():
                    about_to_wait()
                    if not self._patience.wait(download.done):
                        self._stop_reading(_SLOW)
                self._warn()
                if download.entry:
                    yield name, download.entry

    def share(self, names: Sequence[str], entry: Entry) -> None:
        """Note that the program uses `entry`, whose place is one of `names`. It never blocks."""
        variant = names[0], entry.notes.get("built")
        with self._lock:
            if variant not in self._used and (self._may_read or self._may_write):
                self._used[variant] = names[0]
                add = self._writes.add if self._is_open else self._backlog.append
                add(lambda: self._upload(names, entry, variant))

    def finish(self) -> None:
        """Wait a short while for the uploads, and leave the list for the program's next run."""
        deadline = time.monotonic() + self._patience.at_exit
        if self._is_open and self._may_write:
            self._writes.finish(self._patience.at_exit / 3)  # the list matters more than the rest
            used = list(filter(None, self._used.values()))[:_MOST_REMEMBERED]
            if (program := self.program) and not self._remembered.keys() >= set(used):
                self._remembered = dict.fromkeys(used)
                self._writes.add(lambda: self._put(program, Entry((), {"names": used})), first=True)
            if not self._writes.finish(deadline - time.monotonic()):
                self._stop_writing("the uploads had not finished when the program ended")
        if self._read_error and not self._has_answered:
            self._report("use", self._read_error)
        self._warn()

    def try_out(self) -> tuple[str, str] | None:
        """Write and read an entry. Return what went wrong and its fix, in place of the warning."""
        self._has_warned = True
        self._open()
        self._reads.add(self._trial)
        if not self._reads.finish(self._patience.at_exit * 2):
            self._stop_reading(_SLOW)
        return self._problem

    def _trial(self) -> None:
        self._put(name := digest("trial"), Entry(()))
        with self._requesting(self._stop_reading):
            # To a reader, a wrong URL or key looks like misses.
            if not (self.files.get(name) or self.files.has_entries()):
                self._report("gain from", "it has no entries for this key")

    def _open(self) -> None:
        if self._is_open or not (self._may_read or self._may_write):
            return
        about_to_wait()
        with self._lock:  # a fork waits for it, and so for the import
            if self._is_open:
                return
            try:
                self.files.import_client()
            except Exception as error:
                self._stop_reading(self.files.describe(error))
            self._is_open = True
            self._writes.add(self._recall)
        atexit.register(self.finish)
        # Unlike atexit, this runs in a child of multiprocessing too, and it runs before
        # concurrent.futures stops taking work, which the client needs to look up a host.
        with contextlib.suppress(RuntimeError):
            import concurrent.futures.thread  # noqa: F401

            threading._register_atexit(self.finish)  # type: ignore[attr-defined]

    def _recall(self) -> None:
        if self.program and (listing := self._download(self.program)):
            self._remembered = dict.fromkeys(listing.notes["names"])
        for name in self._remembered:
            self._reads.add(functools.partial(self._guess, name))
        while self._backlog:
            self._writes.add(self._backlog.popleft())

    def _guess(self, name: str) -> None:
        is_here = any(any(store.read([name])) for store in self.nearby)
        if self._guessed_bytes < ENTRY_LIMIT and not is_here and (entry := self._download(name)):
            self._guessed_bytes += entry.size

    def _start(self, name: str) -> _Download:
        download = self._downloads.setdefault(name, _Download())
        if self._may_read and not download.claim.locked():
            self._reads.add(lambda: self._download(name), first=True)
        return download

    def _download(self, name: str) -> Entry | None:
        download = self._downloads.setdefault(name, _Download())
        if download.claim.acquire(blocking=False):
            if self._may_read or self._may_write:
                with self._requesting(self._note_unreadable):
                    download.entry = self.files.get(name)
            download.done.set()
        download.done.wait()
        return download.entry

    def _upload(self, names: Sequence[str], entry: Entry, variant: tuple[str, object]) -> None:
        """Upload an entry, unless it came from the remote or was there for the last run."""
        asked = [name for name in names if name in self._downloads]
        if not asked and len(names) == 1 and names[0] in self._remembered:
            return
        if self._may_write:
            held = {}
            for name in dict.fromkeys([*asked, *names]):
                if found := self._download(name):
                    if found.notes.get("built") == variant[1]:
                        self._used[variant] = name
                        break
                    held[name] = found
            else:
                self._used[variant] = self._put(free_name(names, held), entry)
        for name in names:
            self._downloads.pop(name, None)  # the local cache has it from here on

    def _put(self, name: str, entry: Entry) -> str | None:
        """Return the name if the upload succeeds."""
        if self._may_write:
            with self._requesting(self._stop_writing):
                self.files.put(name, entry)
                return name
        return None

    @contextlib.contextmanager
    def _requesting(self, on_failure: Callable[[str], None]) -> Iterator[None]:
        try:
            yield
            self._has_answered, self._read_error = True, ""
        except Refused as why:
            self._has_answered = True
            logger.info("An entry of the remote cache is left out: %s", why)
        except Exception as error:
            on_failure(self.files.describe(error))

    def _note_unreadable(self, cause: str) -> None:
        """Take it for a miss. The object may be archived or empty, or missing and not listable."""
        self._read_error = cause
        logger.info("An entry of the remote cache cannot be read: %s", cause)

    def _stop_reading(self, cause: str) -> None:
        """Stop waiting for downloads. The uploads go on if the remote has ever answered."""
        self._may_read, self._may_write = False, self._may_write and self._has_answered
        self._report("use", cause)

    def _stop_writing(self, cause: str) -> None:
        self._may_write = False
        self._report("use" if self._read_error else "write to", cause)

    def _report(self, verb: str, cause: str) -> None:
        problem = f"numba_lto cannot {verb} the remote cache {self.files}: {cause}."
        self._problem = self._problem or (problem, _FIXES[verb])

    def _warn(self) -> None:
        """Warn once. Call it on one of the program's threads, where its filters are in force."""
        with self._lock:
            if self._problem is None or self._has_warned:
                return
            self._has_warned = True
        problem, fix = self._problem
        warnings.warn(f"{problem} Kernels work without it. {fix}", RuntimeWarning, stacklevel=2)
