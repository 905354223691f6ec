"""Turn a path or a buffer into an Input, reading it exactly once."""

import os
import re
import stat
from typing import Any

from ..binaries import archive, reader, text
from ..binaries.model import SIZE_LIMIT, Kind, Malformed, too_large
from ..errors import InputError, _InputTypeError, _MissingFileError
from .request import NO_OPTIONS, Input, SourceOptions

EXTENSIONS = {
    ".cu": Kind.SOURCE,
    ".ptx": Kind.PTX,
    ".cubin": Kind.CUBIN,
    ".ltoir": Kind.LTOIR,
    ".fatbin": Kind.FATBIN,
    ".o": Kind.OBJECT,
    ".obj": Kind.OBJECT,
    ".a": Kind.ARCHIVE,
    ".lib": Kind.ARCHIVE,
}
_LFS_POINTER = b"version https://git-lfs."


def kind_by_extension(path: str) -> Kind:
    extension = os.path.splitext(path)[1]
    if kind := EXTENSIONS.get(extension.lower()):
        return kind
    what = f"extension {extension}" if extension else "no extension"
    raise InputError(
        f"Don't know how to link file with {what}: {path}. Give it one of "
        f"{', '.join(EXTENSIONS)}, or pass its contents as a cuda.CUSource or the like."
    )


def absolute(path: str) -> str:
    # Not abspath, which would drop "link/.." without following the link.
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def as_bytes(data: Any, name: str) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    try:
        view = memoryview(getattr(data, "code", data))  # `code` is cuda.core's ObjectCode's
    except TypeError:
        message = f"{name} must hold text or bytes, and it holds {type(data).__name__}."
        raise _InputTypeError(message) from None
    if view.nbytes > SIZE_LIMIT:
        raise malformed(name, too_large())
    return data if type(data) is bytes else view.tobytes()


def malformed(label: str, problem: Malformed) -> InputError:
    if "2 GiB" in str(problem):
        return InputError(f"{label} {problem}. Split it, or build it for fewer architectures.")
    return InputError(f"{label} {problem}. Build it or copy it again.")


def read_file(path: str) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        descriptor = os.open(path, flags)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not a regular file. Name each file to link.")
            if status.st_size > SIZE_LIMIT:
                raise malformed(path, too_large())
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return file.readall()
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        where = "" if os.path.isabs(path) else f" (relative paths start from {os.getcwd()})"
        error = _MissingFileError(f"{path} not found{where}")
        error.args = (f"{path} not found",)  # programs compare this with numba-cuda's text
        raise error from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def from_file(
    path: str,
    kind: Kind | None = None,
    options: SourceOptions = NO_OPTIONS,
    *,
    builtin: bool = False,
) -> Input:
    kind = kind or kind_by_extension(path)
    data = read_file(path)
    path = absolute(path)
    if not data:
        raise InputError(f"{path} is empty. Build it or copy it again.")
    return from_bytes(data, kind, os.path.basename(path), path, options, builtin=builtin)


def from_bytes(
    data: bytes,
    kind: Kind,
    name: str,
    path: str | None = None,
    options: SourceOptions = NO_OPTIONS,
    *,
    builtin: bool = False,
) -> Input:
    label = path or name
    if data.startswith(_LFS_POINTER):
        raise InputError(f"{label} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if not data and kind is not Kind.SOURCE:
        raise InputError(f"{label} is empty. Build it or copy it again.")
    found = reader.kind_of(data)
    if found is Kind.PTX or (found is None and kind in (Kind.SOURCE, Kind.PTX)):
        data = text.to_utf8(data)
        found = reader.kind_of(data)
    kind = found or kind
    if kind is Kind.PTX:
        # Older linkers refuse anything but ASCII, even in a comment.
        data = re.sub(rb"[\x80-\xff]", b"?", data.rstrip(b"\0"))
    elif kind is Kind.SOURCE and path is None:
        data = data.removesuffix(b"\0")
    if kind in (Kind.SOURCE, Kind.PTX) and (b"\0" in data or (kind is Kind.PTX and not data)):
        raise malformed(label, Malformed("is damaged or is not text: it has NUL bytes"))
    if data.startswith(archive.THIN_MAGIC):
        data = _with_members(data, label, path)
    return Input(name, kind, data, path, options, builtin)


def _with_members(thin: bytes, label: str, path: str | None) -> bytes:
    if path is None:
        raise InputError(f"{label} is a thin archive, which only names its members. Pass its path.")
    bodies: list[bytes] = []
    try:
        for member in archive.members(thin):
            bodies.append(read_file(os.path.join(os.path.dirname(path), member.name)))
            if sum(map(len, bodies)) > SIZE_LIMIT:
                raise too_large()
    except Malformed as problem:
        raise malformed(label, problem) from None
    except InputError as error:
        raise InputError(f"{label} is a thin archive, and its member {error}") from None
    return archive.write(bodies)
