"""Patterns for the parts of C++ text in which nothing is code. They need ``re.DOTALL``.

One that is never closed runs to the end of the text, which keeps a search linear.
"""

BLOCK_COMMENT = r"/\*.*?(?:\*/|(?P<open_comment>\Z))"
COMMENT = rf"//[^\n]*+|{BLOCK_COMMENT}"
_RAW_STRING = (
    r'\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\"]{0,16})\('
    r'.*?(?:\)(?P=delimiter)"|(?P<open_string>\Z))'
)
_STRING = r'"(?:\\.|[^"\\\n])*+"'
# It is short, so that the separator in a number such as 1'000 opens nothing.
_CHARACTER = r"'(?:\\.\w*|[^'\\\n]|\w{2,4})'"
LITERAL = f"{_RAW_STRING}|{_STRING}|{_CHARACTER}"
