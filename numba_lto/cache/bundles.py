"""Bundles: stores that were built ahead of time, and are only read."""

import json
import os
import warnings

from .. import __version__, settings
from ..errors import CacheError
from .entry import FORMAT
from .store import Store

MARKER = "numba_lto_bundle.json"
_added: list[str] = []


def add_bundle(path: str | os.PathLike[str]) -> None:
    """Look for kernels in the bundle that ``numba-lto build -o path`` wrote."""
    folder = os.path.abspath(path)
    _check(folder)
    if folder not in _added:
        _added.append(folder)


def folders() -> tuple[str, ...]:
    return (*settings.current().bundles, *_added)


def open_all(paths: tuple[str, ...], *, strict: bool) -> list[Store]:
    stores = []
    for folder in paths:
        try:
            _check(folder)
            stores.append(Store(folder, read_only=True))
        except CacheError as error:
            if strict:
                raise
            warnings.warn(f"NUMBA_LTO_BUNDLES: {error}", RuntimeWarning, stacklevel=2)
    return stores


def mark(folder: str) -> None:
    with open(os.path.join(folder, MARKER), "w", encoding="utf-8") as file:
        json.dump({"format": FORMAT, "numba_lto": __version__}, file)


def _check(folder: str) -> None:
    try:
        with open(os.path.join(folder, MARKER), "rb") as file:
            found = json.load(file)["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CacheError(
            f"{folder} is not a bundle: its {MARKER} cannot be read ({error}). "
            "Give the folder that `numba-lto build -o` wrote."
        ) from None
    if found != FORMAT:
        raise CacheError(
            f"The bundle {folder} has format {found}, and this numba_lto reads format {FORMAT}. "
            "Upgrade numba_lto, or build the bundle again."
        )
