"""Turn a path or a buffer into an Input, reading it exactly once."""

import functools
import os
import re
import stat
from collections.abc import Iterator

from ..binaries import archive, reader, text
from ..binaries.buffers import malformed, naming
from ..binaries.model import SIZE_LIMIT, Kind, Malformed, too_large
from ..cache import keys
from ..cxx.source_options import NO_OPTIONS, SourceOptions
from ..errors import InputError, _MissingFileError
from .request import Input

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
_TEMPORARY = re.compile(r"tmp[a-z0-9_]{8}\.cu")  # as `tempfile` names them
_HEAD_SIZE, _LARGE = 1 << 20, 16 << 20
# The linker may take these, which we cannot read: LLVM bitcode, and COFF objects.
_UNREAD_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b", b"\x64\x86", b"\x64\xaa", b"\0\0\xff\xff")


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


def _refuse_other_content(path: str, kind: Kind, head: bytes) -> None:
    if reader.kind_of(head) or head.startswith(_UNREAD_MAGICS):
        return
    if kind in (Kind.SOURCE, Kind.PTX) and (problem := text.problem(head)):
        raise InputError(f"{path} does not look like {kind.value}. It {problem}.")
    if kind is not Kind.SOURCE and reader.kind_of(text.to_utf8(head)) is None:
        raise malformed(path, Malformed(f"does not look like {kind.value}"))


def read_file(path: str, kind: Kind | None = None) -> bytes:
    """Return its bytes. A large file that is plainly not of the `kind` is refused unread."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a named pipe would wait for a writer
            raise InputError(f"{path} is not a regular file. Name each file to link.")
        if status.st_size > SIZE_LIMIT:
            raise malformed(path, too_large())
        with open(path, "rb", buffering=0) as file:
            if kind and status.st_size > _LARGE:
                _refuse_other_content(path, kind, file.read(_HEAD_SIZE))
                file.seek(0)
            return file.readall()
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
    data: bytes = b"",
) -> Input:
    """Read the file, unless `data` is what it held."""
    kind = kind or kind_by_extension(path)
    data = data or read_file(path, kind)
    path = absolute(path)
    if not data:
        raise InputError(f"{path} is empty. Build it or copy it again.")
    name = os.path.basename(path)
    if kind is Kind.SOURCE and _TEMPORARY.fullmatch(name):
        # The compiler puts the name into symbols, and this one is new in every run.
        name = f"tmp_{keys.digest(data)[:8]}.cu"
    return from_bytes(data, kind, name, path, options, builtin=builtin)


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
    found = reader.kind_of(data)
    if found is Kind.PTX or (found is None and kind in (Kind.SOURCE, Kind.PTX)):
        data = text.decoded(data)
        found = reader.kind_of(text.to_utf8(data))
    kind = found or kind
    if kind is Kind.PTX:
        # Older linkers refuse anything but ASCII, even in a comment.
        data = re.sub(rb"[\x80-\xff]", b"?", data.rstrip(b"\0") or data)
    elif kind is Kind.SOURCE and path is None:
        data = data.removesuffix(b"\0")
    if kind in (Kind.SOURCE, Kind.PTX) or data.startswith(text.LFS_POINTER):
        if problem := text.problem(data):
            raise InputError(f"{label} {problem}.")
        data = text.to_utf8(data)
    if not data and kind is not Kind.SOURCE:
        raise InputError(f"{label} is empty. Build it or copy it again.")
    if data.startswith(archive.THIN_MAGIC):
        data = _with_members(data, label, path)
    return Input(name, kind, data, path, options, builtin)


def _with_members(thin: bytes, label: str, path: str | None) -> bytes:
    """Return an ordinary archive of the files that a thin one names."""
    if path is None:
        raise InputError(f"{label} is a thin archive, which only names its members. Pass its path.")
    names, bodies, size = [], [], 0
    with naming(label):
        try:
            for name, body in _read_members(thin, path, 0):
                if (size := size + len(name) + len(body) + 64) > SIZE_LIMIT:
                    raise too_large()
                names.append(name)
                bodies.append(body)
        except InputError as error:
            problem = f"is a thin archive, and its member {str(error).removesuffix('.')}"
            raise Malformed(problem, "Build the archive again.") from None
    return archive.write(bodies, names)


def _read_members(thin: bytes, path: str, depth: int) -> Iterator[tuple[str, bytes]]:
    @functools.lru_cache(maxsize=1)
    def members_of(place: str) -> dict[int, archive.Member]:
        return {member.offset: member for member in archive.members(read_file(place))}

    members = list(archive.members(thin, depth))
    if sum(member.size for member in members) > SIZE_LIMIT:
        raise too_large()
    for member in members:
        place = os.path.join(os.path.dirname(path), member.name)
        if member.inner_offset is not None:
            if not (inner := members_of(place).get(member.inner_offset)):
                raise InputError(f"{place} has changed since it was added")
            yield inner.name, inner.data
        elif (body := read_file(place)).startswith(archive.THIN_MAGIC):
            yield from _read_members(body, place, depth + 1)
        else:
            yield member.name, body
