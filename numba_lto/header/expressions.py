"""The text that a user gives to ``Header.function``: a name, or an expression with ``$0``."""

import re
from collections.abc import Sequence

from ..cxx.lexing import COMMENT, LITERAL
from ..errors import SettingError

MOST_ARGUMENTS = 256
_TOKEN = re.compile(
    rf"(?P<comment>{COMMENT})|{LITERAL}|\b\d[\w']*|\$(?P<index>\d+)"
    r"""|(?P<other>[][(){}$"'#\0])""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_OPAQUE = re.compile(r"\([^()]*\)|<<")
_VALUE_TYPE = re.compile(r"\bdecltype\s*\(\s*(\$\d+)\s*\)")
_SEQUENCE = re.compile(r"\$\d+|[][(){},;?]|&&|\|\|")
# A name that is called, unless it is a method, a cast or a keyword.
_CONSTRUCTION = re.compile(r"(?<![.\w])(?<!->)(?!\w+_cast|decltype|sizeof)\w+\s*(<.*>\s*)?\(|\{")
_NAME = re.compile(r"(?:::)?(?:\w+::(?:template )?)*(?:operator ?(?:\W+|\w+)|[^\W\d]\w*)")


def check(text: object, what: str) -> str:
    """Refuse text that would reach outside its own call in the generated code."""
    if not isinstance(text, str) or not text.strip():
        raise SettingError(f"{what} takes C++ text, not {text!r}.")
    expected: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["index"] and (len(token["index"]) > 3 or int(token["index"]) >= MOST_ARGUMENTS):
            raise SettingError(f"{what}: {text!r} has more than {MOST_ARGUMENTS} arguments.")
        if token["open_comment"] is not None or token["open_string"] is not None:
            raise SettingError(f"{what}: {text!r} has a stray {token[0][:2]!r}.")
        if (mark := token["other"]) in _CLOSERS:
            expected.append(_CLOSERS[mark])
        elif mark == "$":
            raise SettingError(f"{what}: write the arguments in {text!r} as $0, $1 and so on.")
        elif mark and (not expected or expected.pop() != mark):
            raise SettingError(f"{what}: {text!r} has a stray {mark!r}.")
    if expected:
        raise SettingError(f"{what}: {text!r} lacks a closing {expected[-1]!r}.")
    return _TOKEN.sub(lambda token: " " if token["comment"] else token[0], text).strip()


def argument_count(expression: str) -> int:
    indexes = (int(token["index"]) for token in _TOKEN.finditer(expression) if token["index"])
    return max(indexes, default=-1) + 1


def is_name(text: str) -> bool:
    """Tell whether the text names a function, such as ``ns::f<int, 3>``, and lacks arguments."""
    bare = text
    for pattern, stand_in in (_OPAQUE, "?"), (_TEMPLATE_ARGUMENTS, ""):
        count = int(argument_count(text) == 0)
        while count:
            bare, count = pattern.subn(stand_in, bare)
    return _NAME.fullmatch(re.sub(r"\s*::\s*", "::", bare).strip()) is not None


def writable(expression: str) -> set[int]:
    """Return the arguments that the expression may change, because a later part reads them."""
    bare = _TOKEN.sub(lambda token: token[0] if token.lastgroup else " ", expression)
    found: set[str] = set()
    earlier: set[str] = set()
    seen: set[str] = set()
    depth = 0
    for token in _SEQUENCE.findall(_VALUE_TYPE.sub("", bare)):
        depth += (token in _CLOSERS) - (token in _CLOSERS.values())
        if token.startswith("$"):
            found |= {token} & earlier
            seen.add(token)
        elif token in (";", "?", "&&", "||") or (token == "," and not depth):
            earlier |= seen
    return {int(token[1:]) for token in found}


def may_construct(expression: str) -> bool:
    """Tell whether the expression could make a temporary object."""
    return _CONSTRUCTION.search(expression) is not None


def substitute(expression: str, arguments: Sequence[str]) -> str:
    """Fill in the arguments. Each ``decltype($0)`` is a plain type, with no const or reference."""
    text = _VALUE_TYPE.sub(r"__nl_h::__nl_value<decltype(\1)>", expression)
    return _TOKEN.sub(lambda at: arguments[int(at["index"])] if at["index"] else at[0], text)
