"""What a user's source text can depend on, beside the files that it includes."""

import re

from .lexing import COMMENT, LITERAL

_ANGLED_NAME = r"include(?:_next)?[ \t(]*+<[^<>\n]*+>"
_COMMENT_OR_LITERAL = re.compile(f"({LITERAL}|{_ANGLED_NAME})|{COMMENT}".encode(), re.DOTALL)
_PROBE = rb"(?:__has_include(?:_next)?|HAS_INCLUDE)\b"
_FEATURE_TEST = re.compile(rb"(?:\bdefined\s*\(?|#\s*(?:ifn?def|define))\s*\w*?" + _PROBE)
_DEFINE = rb"^[ \t]*+#[ \t]*+define\b"
_UNPROVABLE = re.compile(
    b"|".join(
        [
            rb"__TIME__|__DATE__|__TIMESTAMP__|(?:#|%:)[ \t]*embed\b|__has_embed",
            # Probes whose file, or whose folder, is known only where a macro is expanded.
            rb'%b(?!\s*\(\s*[<"])' % _PROBE,
            rb'%b[^\n]*%b\s*\(\s*"' % (_DEFINE, _PROBE),
            rb"%b\s+\w+\([^\n]*%b" % (_DEFINE, _PROBE),
        ]
    ),
    re.MULTILINE,
)
_OWN_PATH = rb"__FILE__|\bassert\b|(?<!STATIC)_ASSERT\b|_VERIFY\b"
USES_OWN_PATH = re.compile(_OWN_PATH)
USES_CALLERS_PATH = re.compile(
    rb"__builtin_FILE|source_location|%b[^\n]*(?:%b)" % (_DEFINE, _OWN_PATH), re.MULTILINE
)
SPELLS_PATH = re.compile(rb"__FILE__|__FILE_NAME__|__BASE_FILE__|__builtin_FILE|source_location")
"""With one of these, a file's name can reach more than the message of a failed assertion."""


def code_of(text: bytes) -> bytes:
    """Join continued lines and drop the comments."""
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or b" ", text.replace(b"\\\n", b""))


def is_unprovable(code: bytes) -> bool:
    return _UNPROVABLE.search(_FEATURE_TEST.sub(b" ", code)) is not None
