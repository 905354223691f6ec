"""The files of a remote cache: signed entries, read and written through fsspec."""

import hashlib
import hmac
import os
import re
import threading
import weakref
from typing import Any

from ..process import forks
from ..process.activity import Origin
from . import entry as entries
from .entry import Entry

FORMAT = 1
ENTRY_LIMIT = 256 << 20
# Nearly every entry fits in the first read, which spares asking for its size.
_FIRST_READ = 2 << 20
_SIGNATURE = hashlib.sha256().digest_size
_PACKAGES = "pip install 'numba-lto[remote]', and s3fs for s3:// or gcsfs for gs://"


class Refused(Exception):
    """A file is there, but is not to be used. The text says why."""


class RemoteFiles:
    """Reads and writes a remote's files. Calls can block, and raise whatever fsspec does."""

    def __init__(self, url: str, key: str, size_limit: int) -> None:
        self._url, self._key = url, os.fsencode(key)
        self._size_limit = min(size_limit, ENTRY_LIMIT)
        self._lock = threading.Lock()
        self._opened: dict[int, tuple[Any, str]] = {}
        """Each process has its own client. Collecting a parent's would close reused descriptors."""
        # A machine with a mistyped key must not overwrite the entries of all the others.
        self._folder = f"v{FORMAT}/{self._sign('folder', b'').hex()[:8]}"
        forks.reset_in_child(self._disown)

    def import_client(self) -> None:
        """Import the client beforehand, so that its time is not held against the server."""
        import fsspec

        for part in self._url.split("::"):
            fsspec.get_filesystem_class(fsspec.core.split_protocol(part)[0])

    def _locate(self, name: str = "") -> tuple[Any, str]:
        """Return the file system, and the path of an entry or else of the entries' folder."""
        import fsspec

        with self._lock:
            if os.getpid() not in self._opened:
                self._opened[os.getpid()] = fsspec.url_to_fs(self._url, skip_instance_cache=True)
        system, root = self._opened[os.getpid()]
        # Over HTTP the path is the whole URL, whose query must stay at its end.
        root, mark, query = root.partition("?") if re.match("https?://", root) else (root, "", "")
        return system, f"{root.rstrip('/')}/{self._folder}/{name}".rstrip("/") + mark + query

    def _disown(self) -> None:
        """Keep a forked child from closing the client. adlfs would wait for its parent's thread."""
        self._lock = threading.Lock()
        for finalizer in list(vars(weakref.finalize)["_registry"]):
            if any((finalizer.peek() or [None])[0] is fs for fs, _ in self._opened.values()):
                finalizer.detach()

    def _sign(self, name: str, data: bytes) -> bytes:
        return hmac.digest(self._key, name.encode() + b"\0" + data, "sha256")

    def get(self, name: str) -> Entry | None:
        system, path = self._locate(name)
        first = min(_FIRST_READ, self._size_limit + 1)
        try:
            data = system.cat_file(path, start=0, end=first)
            if len(data) == first:
                size = system.size(path)
                if size is None or size > self._size_limit:
                    raise Refused(f"it is larger than {self._size_limit} bytes")
                if size > first:
                    data += system.cat_file(path, start=first, end=size)
        except FileNotFoundError:
            return None
        signature, body = data[:_SIGNATURE], data[_SIGNATURE:]
        if not hmac.compare_digest(signature, self._sign(name, body)):
            raise Refused("its signature does not match")
        if found := entries.decode(name, body):
            found.origin = Origin.REMOTE
        return found

    def has_entries(self) -> bool:
        system, folder = self._locate()
        return bool(system.exists(folder))

    def put(self, name: str, entry: Entry) -> None:
        body = entries.encode(name, entry)
        data = self._sign(name, body) + body
        if len(data) > self._size_limit:
            raise Refused(f"it is larger than {self._size_limit} bytes")
        system, path = self._locate(name)
        if system.async_impl:
            # An object store writes whole files and has no folders. `makedirs` would make a bucket.
            system.pipe_file(path, data)
        else:
            system.makedirs(self._locate()[1], exist_ok=True)
            temporary = f"{path}.{os.urandom(6).hex()}.tmp"
            system.pipe_file(temporary, data)
            system.mv(temporary, path)

    def __str__(self) -> str:
        """Return the URL without its user, password and query, which may be a token."""
        start, rest = re.findall(r"(?s)((?:[\w+.-]+(?:::|://))*)(.*)", self._url)[0]
        if "@" in rest and "?" in rest:  # either may be inside the other's secret
            return f"{start}***"
        return str(start + re.sub(r"(?s)^.*(?=@)|(?<=\?).*", "***", rest, count=1))

    def describe(self, error: Exception) -> str:
        """Describe an error of fsspec's, with nothing secret in it."""
        if isinstance(error, ImportError):
            return f"a package is missing ({_PACKAGES})"
        # A client can quote any piece of the URL, in any spelling.
        text = str(error) if str(self) == self._url else ""
        return type(error).__name__ + (f": {text}" if text else "")
