"""The files that a kernel with a registered key links, as conditions of its entry.

Its extensions may write them, and a hit does not run those. A file that has changed may have been
edited or generated for another key, and only running the extensions tells which.
"""

import os

from ..binaries.model import Kind
from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..cxx.includes import Scan, SearchPath
from ..errors import InputError
from ..pipeline import inputs
from ..pipeline.request import BuildRequest


def note(entry: Entry, request: BuildRequest) -> None:
    """Add the path and digest of each linked file and header, and whether it must still exist."""
    files = entry.notes["files"] = []
    for item in request.inputs:
        if item.path:
            files.append([item.path, item.digest, False])
        if item.kind is Kind.SOURCE and not item.builtin:
            extra = request.environment.extra_include_dirs
            roots = os.path.dirname(item.path or ""), *item.options.include_dirs, *extra
            search, is_stored = SearchPath(roots, frozenset()), item.data in entry.blobs
            for place, header in Scan(search, item.data, {}, lambda _: True).headers.items():
                files.append([search.path(place), keys.digest(header.data), is_stored])


def conditions(others: Conditions | None) -> Conditions:
    """Return the conditions on the files, together with `others`."""

    def mismatch(entry: Entry) -> str | None:
        for path, digest, must_exist in entry.notes["files"]:
            try:
                if keys.digest(inputs.read_file(path)) != digest:
                    return f"{path} changed"
            except InputError:
                if must_exist:
                    return f"{path} is gone"
        return others.mismatch(entry) if others else None

    return Conditions(mismatch, others.place if others else "")
