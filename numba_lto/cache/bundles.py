"""Bundles: stores that were built ahead of time and are only read, and their lists of kernels."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import settings, takeover
from .._version import __version__
from ..errors import CacheError
from ..process.activity import logger
from .entry import FORMAT

MARKER = "numba_lto_bundle.json"
PORTABLE_FORMAT = "portable 2"
CUDA = "CUDA"
"""Among the versions of a portable row, the major release of the toolkit that built it."""
_JSON_LIMIT = 64 << 20

_added: list[str] = []


class Row(NamedTuple):
    """Describes one build of a kernel that a bundle holds."""

    name: str
    which: str
    """Tells apart the kernels of one name."""
    signature: str
    arch: str
    host: str
    versions: dict[str, str]
    is_portable: bool
    is_proven: bool
    entries: list[str]

    @property
    def place(self) -> tuple[str, str, str, str, str, tuple[tuple[str, str], ...], bool]:
        """Return the build's place in the bundle. A new build replaces the one in its place."""
        return *self[:5], tuple(self.versions.items()), self.is_portable


def add_bundle(path: str | os.PathLike[str]) -> None:
    """Look for kernels in a bundle before compiling them.

    Args:
        path: The folder that ``numba-lto build`` or ``numba-lto run --bundle`` wrote. One that
            does not exist, as in a fresh checkout, is passed over unless bundles are strict.

    Example::

        numba_lto.add_bundle(pathlib.Path(__file__).with_name("kernels.bundle"))
    """
    folder = os.path.abspath(path)
    if takeover.draft or not (os.path.lexists(folder) or settings.current().strict_bundles):
        logger.info("The bundle %s is not used: it is missing, or one is being made.", folder)
    elif folder not in _added:
        rows_of(folder)
        _added.append(folder)


def folders() -> tuple[str, ...]:
    return () if takeover.draft else (*settings.current().bundles, *_added)


def mark(folder: str, rows: Iterable[Row]) -> None:
    listed = sorted(rows, key=lambda row: row.place)
    version = PORTABLE_FORMAT if any(row.is_portable for row in listed) else FORMAT
    marker = {"format": version, "numba_lto": __version__, "kernels": [*map(Row._asdict, listed)]}
    path = os.path.join(folder, MARKER)
    with open(f"{path}.tmp", "w", encoding="utf-8") as file:
        json.dump(marker, file)
    os.replace(f"{path}.tmp", path)


def read_json(path: str, start: str) -> dict[str, Any]:
    """Read a marker or a recording. A file that does not match `start` is left unread."""
    with open(path, "rb") as file:
        head = file.read(4096)
        if not re.match(start, head.decode(json.detect_encoding(head), "ignore")):
            raise ValueError("it does not start as one" if head else "it is empty")
        is_huge = os.fstat(file.fileno()).st_size > _JSON_LIMIT  # a pipe does not tell its size
        if is_huge or len(data := head + file.read(_JSON_LIMIT)) > _JSON_LIMIT:
            raise ValueError(f"it is larger than {_JSON_LIMIT >> 20} MiB")
    try:
        return dict(json.loads(data))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def rows_of(folder: str) -> list[Row]:
    """List a bundle's kernels, or raise `CacheError`. Bundles of 0.1 list none."""
    path = os.path.join(folder, MARKER)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("it is not a plain file")
        marker = read_json(path, r"\s*\{")
        if (found := marker["format"]) not in (FORMAT, "portable 1", PORTABLE_FORMAT):
            raise CacheError(
                f"The bundle {folder} has format {found}, and this numba_lto reads formats "
                f"{FORMAT} and {PORTABLE_FORMAT}. Upgrade numba_lto, or build the bundle again."
            )
        rows = [Row(**row) for row in marker.get("kernels", ())]
        if any(list(map(type, row)) != [*[str] * 5, dict, bool, bool, list] for row in rows):
            raise ValueError("its list of kernels is damaged")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CacheError(
            f"{folder} is not a bundle: its {MARKER} cannot be read ({error}). "
            "Give the folder that `numba-lto build -o` wrote."
        ) from None
    return rows
