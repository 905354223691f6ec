"""Check the options of a source, and bring them to the form that the cache key covers."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..binaries import text
from ..errors import SettingError
from .request import SourceOptions

_INCLUDE_DIR = re.compile(r"(?:-I|--include-path)[= ]?(.*)")
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)(?:[= ](.*))?")
_RESERVED = re.compile(
    r"--?(arch|gpu-architecture|dlto|dlink-time-opt|rdc|relocatable-device-code|dc|device-c|dw|"
    r"device-w|ewp|extensible-whole-program|optix-ir|no-source-include|[\w-]*pch[\w-]*)(?:[= ].*)?"
)
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")


def words(value: object, what: str) -> tuple[str, ...]:
    """Take one string or path, or several."""
    if value is None:
        return ()
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items: list[Any] = list(value) if many else [value]  # type: ignore[call-overload]
    for item in items:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item) or "\0" in str(item):
            raise SettingError(f"{what} takes a list of strings, and {item!r} is not usable.")
    return tuple(map(os.fsdecode, items))


def parse(
    label: str,
    include_dirs: object,
    defines: object,
    std: object,
    fastmath: object,
    options: object,
    headers: object = None,
) -> SourceOptions:
    if fastmath is not None and not isinstance(fastmath, bool):
        raise SettingError(f"{label}: fastmath must be True, False or None, not {fastmath!r}.")
    folders = list(words(include_dirs, f"{label}: include_dirs"))
    flags = [*_define_flags(label, defines), *_standard_flag(label, std)]
    pre_includes = []
    remaining = iter(words(options, f"{label}: options"))
    for option in remaining:
        if _RESERVED.fullmatch(option):
            raise SettingError(f"{label}: remove the option {option}, which numba_lto controls.")
        if match := _INCLUDE_DIR.fullmatch(option):
            folders.append(match[1] or next(remaining, ""))
        elif match := _PRE_INCLUDE.fullmatch(option):
            pre_includes.append(match[1] or next(remaining, ""))
        else:
            flags.append(option)
    return SourceOptions(
        tuple(map(os.path.abspath, folders)),
        tuple(flags),
        tuple(pre_includes),
        _headers(label, headers),
        fastmath,
    )


def _mapping(label: str, what: str, value: object, example: str) -> Mapping[object, object]:
    if value is not None and not isinstance(value, Mapping):
        raise SettingError(f"{label}: {what} must be a mapping such as {example}, not {value!r}.")
    return value or {}


def _define_flags(label: str, defines: object) -> Iterable[str]:
    for name, value in _mapping(label, "defines", defines, '{"N": 4}').items():
        if not isinstance(name, str) or not _MACRO.fullmatch(name):
            raise SettingError(f"{label}: {name!r} in defines is not a macro name.")
        body = str(int(value) if isinstance(value, bool) else value)
        if re.search("[\n\0]", body):
            raise SettingError(f"{label}: the value of {name} in defines must be on one line.")
        yield f"-D{name}" if value is None else f"-D{name}={body}"


def _standard_flag(label: str, std: object) -> list[str]:
    if std is None:
        return []
    if match := re.fullmatch(r"(?:c\+\+)?(03|1[147]|2[036])", str(std).lower()):
        return [f"-std=c++{match[1]}"]
    raise SettingError(f'{label}: std={std!r} is not a C++ standard. Use one such as "c++20".')


def _headers(label: str, headers: object) -> tuple[tuple[str, bytes], ...]:
    texts = {}
    for name, body in _mapping(label, "headers", headers, '{"a.h": "..."}').items():
        if not isinstance(name, str) or not isinstance(body, str | bytes):
            raise SettingError(f"{label}: the header {name!r} needs a name and text.")
        texts[name] = text.to_utf8(body.encode() if isinstance(body, str) else body)

    def with_full_names(includer: str) -> bytes:
        # NVRTC finds a header in memory only by its exact name, and never beside its includer.
        def replace(match: re.Match[bytes]) -> bytes:
            name = posixpath.normpath(
                posixpath.join(posixpath.dirname(includer), match[2].decode())
            )
            return b'%b"%b"' % (match[1], name.encode()) if name in texts else match[0]

        return re.sub(rb'(#[ \t]*include[ \t]*)"([^"\n]+)"', replace, texts[includer])

    return tuple((name, with_full_names(name)) for name in sorted(texts))
