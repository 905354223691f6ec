"""Text as editors save it, brought to one form."""

import codecs

LFS_POINTER = b"version https://git-lfs."


def wide_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, the ASCII that code starts with shows as every other byte being zero.
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True] * 2:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False] * 2 else None


def to_utf8(data: bytes) -> bytes:
    """Convert UTF-16 and UTF-32, and give Unix line ends and no byte order mark.

    Other bytes stay as they are, valid UTF-8 or not, as they do for nvcc.
    """
    if encoding := wide_encoding(data):
        data = data.decode(encoding, errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
