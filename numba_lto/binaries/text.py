"""Text as editors save it, brought to one form."""

import codecs

LFS_POINTER = b"version https://git-lfs."


def is_utf16(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decoded(data: bytes) -> bytes:
    """Drop a byte order mark, and convert UTF-16 that has one.

    Other bytes stay as they are, valid UTF-8 or not, as they do for nvcc.
    """
    if is_utf16(data):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def to_utf8(data: bytes) -> bytes:
    """Decode text, and give it Unix line ends."""
    return decoded(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def problem(data: bytes) -> str | None:
    """Say why a file cannot be compiled as text, and the fix, in words that follow its name."""
    data = decoded(data)
    if data.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
    if b"\0" in data:
        return "is not text: it has NUL bytes. Save it as UTF-8, or copy it again if it is damaged"
    if b"\r\r\n" in data:  # a backslash before one would no longer continue its line
        return "has doubled line ends (CR CR LF). Save it as UTF-8 with plain line ends"
    return None
