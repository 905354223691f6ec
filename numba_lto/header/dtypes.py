"""The NumPy dtype that has the layout of a class.

The debug information does not say which members are public, so C++ is asked about each.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..binaries.dwarf import Layout
from ..errors import SettingError
from . import queries
from .calls import Call
from .values import Object

# A dtype is the same on every machine. A kernel checks it against the layout for its own GPU.
CAPABILITY = (9, 0)
_Public = Mapping[str, bool]
"""It has the way to each public member, such as ``.a[0].b``, and whether that is unsigned."""


def of_class(name: str, others: Sequence[str], about: queries.Queries) -> np.dtype[Any]:
    """Return the dtype of a class in a header. The same parses give those of the `others`."""
    classes = [Object(each, each) for each in dict.fromkeys([name, *others])]
    if about.known(queries.layout_of(classes[0])):
        del classes[1:]
    answers = about.ask_all([*map(queries.layout_of, classes)])
    if not answers[0].text:
        raise SettingError(f"{name} in {about.label} has no dtype:\n{answers[0].diagnostics}")
    layouts = {cls: _parsed(a.text) for cls, a in zip(classes, answers, strict=True) if a.text}
    members = [(cls, path) for cls, layout in layouts.items() for path in _paths(layout, "")]
    probes = [queries.result_of(Call((f"$0{path}", "false"), (cls,))) for cls, path in members]
    public = {
        path: answer.kind == queries.Category.UNSIGNED_ENUM
        for (cls, path), answer in zip(members, about.ask_all(probes), strict=True)
        if cls is classes[0] and answer.text and answer.form == 0
    }
    return _dtype(layouts[classes[0]], "", public)


def fits(dtype: np.dtype[Any], layout: str) -> bool:
    """Tell whether records have a layout that is given as JSON, whichever members are public."""
    return bool(dtype == _dtype(_parsed(layout), "", dict(_fields(dtype, ""))))


def _parsed(text: str) -> Layout:
    return Layout.from_json(json.loads(text))


def _fields(dtype: np.dtype[Any], path: str) -> Iterator[tuple[str, bool]]:
    path += "[0]" * dtype.ndim
    yield path, dtype.base.kind == "u"
    for name in dtype.base.names or ():
        yield from _fields(dtype.base[name], f"{path}.{name}")


def _members(layout: Layout, start: int = 0) -> Iterator[tuple[str, int, Layout]]:
    """Yield the members, and after them those of bases and anonymous unions."""
    yield from ((name, start + offset, inner) for name, offset, inner in layout.members if name)
    for name, offset, inner in layout.members:
        if not name:
            yield from _members(inner, start + offset)


def _element(layout: Layout, path: str) -> tuple[Layout, str]:
    """Return the element of an array and the way to the first, or else what was given."""
    while layout.shape:
        layout, path = layout.members[0].layout, path + "[0]" * len(layout.shape)
    return layout, path


def _paths(layout: Layout, path: str) -> Iterator[str]:
    for name, _, member in _members(layout):
        element, inner = _element(member, f"{path}.{name}")
        if name.isidentifier():
            yield inner
            yield from _paths(element, inner)


def _has_gaps(dtype: np.dtype[Any]) -> bool:
    parts = [dtype.base[name] for name in dtype.base.names or ()]
    is_short = bool(parts) and sum(part.itemsize for part in parts) < dtype.base.itemsize
    return is_short or any(map(_has_gaps, parts))


def _dtype(layout: Layout, path: str, public: _Public) -> np.dtype[Any]:
    if layout.shape:
        element = _dtype(layout.members[0].layout, path + "[0]" * len(layout.shape), public)
        return np.dtype((element.base, layout.shape + element.shape))
    if layout.format:
        return np.dtype(layout.format.replace("enum", "u" if public.get(path) else "i"))
    fields: dict[str, tuple[np.dtype[Any], int]] = {}
    uses, is_shown = np.zeros(layout.size, int), np.zeros(layout.size, bool)
    for _, offset, inner in _members(layout):
        uses[offset : offset + inner.size] += 1
    for name, offset, inner in _members(layout):
        span, way = slice(offset, offset + inner.size), f"{path}.{name}"
        # Of the members of a union, the first is shown.
        is_new = inner.size and name not in fields and not is_shown[span].any()
        if is_new and _element(inner, way)[1] in public:
            found = _dtype(inner, way, public)
            if uses[span].max() == 1 or not _has_gaps(found):  # another's data may lie in a gap
                fields[name], is_shown[span] = (found, offset), True
    # NumPy does not copy the gaps in a record, so all else that has a meaning needs a field too.
    is_rest = ((uses > 0) | (not uses.any())) & ~is_shown
    edges = np.flatnonzero(np.diff(is_rest, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2).tolist():
        fields[f"_bytes_at_{start}"] = np.dtype((np.uint8, (end - start,))), start
    names = sorted(fields, key=lambda name: fields[name][1])
    formats, offsets = ([fields[name][part] for name in names] for part in (0, 1))
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": layout.size}
    )
