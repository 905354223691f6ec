"""Text as editors save it, brought to one form."""

import codecs


def is_marked_or_wide(data: bytes) -> bool:
    return data.startswith(codecs.BOM_UTF8) or _wide_encoding(data) is not None


def _wide_encoding(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, the ASCII that code starts with shows as every other byte being zero.
    even, odd = data[0:8:2], data[1:8:2]
    if len(odd) == 4 and all(even) and not any(odd):
        return "utf-16-le"
    if len(odd) == 4 and all(odd) and not any(even):
        return "utf-16-be"
    return None


def to_utf8(data: bytes) -> bytes:
    """Return UTF-8 with no byte order mark and with Unix line ends."""
    if encoding := _wide_encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    if "\n" not in text:
        text = text.replace("\r", "\n")
    return text.replace("\r\n", "\n").encode()
