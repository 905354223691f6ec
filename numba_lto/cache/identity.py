"""The identity of an installed Python package: a digest of the names and contents of its files.

A wheel's RECORD has each file's SHA-256, so only files that it does not vouch for are read. Equal
files give an equal identity wherever they are, and however they were installed.
"""

import base64
import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from types import ModuleType

_LEFT_OUT = ("__pycache__", "tests")
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_IMPORTED_AT = time.time()


@functools.cache
def of_folder(folder: str, only: str = "") -> str:
    """Return the identity of a top-level package's folder, or of just its subfolder `only`."""
    parent, package = os.path.split(folder)
    recorded, installed_at = _record(parent, package)
    lines = []
    for name, status in _files(os.path.join(folder, only), f"{package}/{only}".rstrip("/")):
        checksum, _, size = recorded.get(name, "").partition(",")
        if status.st_mtime > installed_at or size != str(status.st_size):
            checksum = _checksum(os.path.join(parent, name))
        if _IMPORTED_AT < status.st_mtime <= time.time():
            checksum = os.urandom(16).hex()  # the code that runs may be older than the file
        lines.append(f"{name} {checksum}")
    if not any(".py " in line for line in lines):
        lines.append(_container(folder))
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()


def version_of(package: ModuleType, only: str = "") -> str:
    """Return a package's version together with its identity."""
    folder = os.path.dirname(os.path.abspath(str(package.__file__)))
    return f"{package.__version__} ({of_folder(folder, only)[:32]})"


def own() -> str:
    """Return numba_lto's identity, which is part of every key."""
    return of_folder(_OWN_FOLDER)


def _record(parent: str, package: str) -> tuple[dict[str, str], float]:
    """Return each file's checksum and size as they were installed, and when that was."""
    try:
        (info,) = (
            name
            for name in os.listdir(parent)
            if name.startswith(f"{package}-") and name.endswith(".dist-info")
        )
        with open(os.path.join(parent, info, "RECORD"), encoding="utf-8") as file:
            rows = [line.partition(",sha256=") for line in file.read().splitlines()]
            return {name: rest for name, _, rest in rows}, os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError):
        return {}, 0.0


def _files(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        name = entry.name
        if name in _LEFT_OUT or name[0] in ".#" or name[-1] == "~":  # editors leave such files
            continue
        if entry.is_dir():
            yield from _files(entry.path, f"{prefix}/{name}")
        elif entry.is_file():
            yield f"{prefix}/{name}", entry.stat()


def _checksum(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            found = hashlib.sha256(file.readall()).digest()
    except OSError:
        return "unreadable"
    return base64.urlsafe_b64encode(found).rstrip(b"=").decode()


def _container(folder: str) -> str:
    """Identify the zip file or the frozen program that holds the code."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return _checksum(folder if os.path.isfile(folder) else sys.executable)
