"""Type queries: C++ that makes the compiler tell the result types of calls, and its answers.

Each query names a deprecated template, whose arguments the warning then shows. The compiler keeps
typedef names in its messages, so the type goes as the characters of ``__PRETTY_FUNCTION__``.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import calls

_FILE = "numba_lto_query_"
_PRELUDE = """
#pragma nv_diag_default 1215, 1444
namespace $h {
template <class $T> __device__ constexpr const char* $name() { return __PRETTY_FUNCTION__; }
__device__ constexpr int $length(const char* $s, int $n = 0) {
  return !$s[$n] ? $n : !$s[$n + 1] ? $n + 1 : !$s[$n + 2] ? $n + 2 : !$s[$n + 3] ? $n + 3 : -1; }
__device__ constexpr int $search(const char* $s, int $n, int $blocks);
__device__ constexpr int $go_on(int $found, const char* $s, int $n, int $blocks) {
  return $found >= 0 ? $found : $search($s, $n, $blocks); }
__device__ constexpr int $search(const char* $s, int $n, int $blocks) {
  return $blocks == 1 ? $length($s, $n)
    : $go_on($search($s, $n, $blocks / 2), $s, $n + 2 * $blocks, $blocks / 2); }
template <long...> struct $list {};
template <class $A, class $B> struct $join;
template <long... $A, long... $B> struct $join<$list<$A...>, $list<$B...>> {
  typedef $list<$A..., (sizeof...($A) + $B)...> $type; };
template <int $N> struct $count
  : $join<typename $count<$N / 2>::$type, typename $count<$N - $N / 2>::$type> {};
template <> struct $count<1> { typedef $list<0> $type; };
template <class $T> struct $lvalue { static const long $v = 0; };
template <class $T> struct $lvalue<$T&> { static const long $v = 1; };
template <class $T> struct $lvalue<const $T&> : $lvalue<void> {};
template <class $T, size_t $N> struct $lvalue<$T (&)[$N]> : $lvalue<void> {};
template <class $T, size_t $N> struct $lvalue<const $T (&)[$N]> : $lvalue<void> {};
template <class $T> struct $facts { typedef $list<sizeof($T), alignof($T),
  __is_polymorphic($T) ? 1 : !__has_trivial_destructor($T) ? 2
  : !__is_constructible($T, const $T&) ? 3 : !__is_trivially_copyable($T) ? 4 : 0> $type; };
template <> struct $facts<void> { typedef $list<0, 0, 0> $type; };
template <class $T, long... $I> __device__
$list<(unsigned char)$name<$T>()[$I]...> $spell($list<$I...>);
template <class $R, class $E, class $T = typename $number<typename $plain<$R>::$type>::$type>
struct $answer {
  typedef decltype($spell<$T>(typename $count<$search($name<$T>(), 0, 1 << 14)>::$type())) $text;
  typedef typename $facts<$T>::$type $layout;
  typedef $list<$lvalue<$R>::$v, $lvalue<$E>::$v> $category; };
template <int $Q, class $A, class $B, class $C> [[deprecated]] __device__ int $tell();
}
""".replace("$", "__nl_")
# nvcc gives the warning only inside a device function.
_TELL = """typedef $h::$answer<{result}, {exact}> $a;
inline __device__ void $use() {{
  (void)sizeof($h::$tell<@, $a::$layout, $a::$category, $a::$text>()); }}
""".replace("$", "__nl_")
_START = """inline __device__ void $use() { (void)sizeof($h::$tell<-1, void, void, void>()); }
""".replace("$", "__nl_")
_ANSWER = re.compile(r"__nl_tell<.*\[with __nl_Q=(-?\d+), (.*)\]")
_DIAGNOSTIC = re.compile(r"^(?=\S)(?!.*\(\d+\): note)", re.MULTILINE)
_ERROR = re.compile(r"(?:.*?: )?(catastrophic |fatal )?error\b(?: #[\w-]+)?:", re.IGNORECASE)
_QUOTED_LINE = re.compile(r"(?m)^.*\n\s*\^\n")
_NOT_COPYABLE = (
    "",
    "it has virtual functions",
    "it has a destructor",
    "its copy constructor is deleted or private",
    "it, or one of its members, has a copy constructor or an assignment operator of its own",
)


class Query(NamedTuple):
    """Asks for one type, in text that stands alone and is the same in every process."""

    includes: str
    text: str


class Answer(NamedTuple):
    name: str = ""
    """The result's canonical type. Empty if C++ rejects the call."""
    size: int = 0
    alignment: int = 0
    not_copyable: str = ""
    """Why its bytes cannot be copied."""
    is_reference: bool = False
    is_assignable: bool = False
    diagnostics: str = ""
    """Why C++ rejects the call."""

    @property
    def facts(self) -> tuple[object, ...]:
        """Return all that does not depend on where the header lies."""
        return self[:-1]


class Reading(NamedTuple):
    answers: dict[int, Answer]
    """By position. A query that another's error may have spoiled has none."""
    header_errors: str


def _query(declarations: Sequence[str], result: str, exact: str = "void") -> Query:
    includes, rest = calls.hoisted(declarations)
    (text,) = calls.renumbered([rest + _TELL.format(result=result, exact=exact)], "__nl_g")
    return Query(includes, text)


def result_of(call: calls.Call) -> Query:
    declaration, exact = call.expression_type
    return _query([*call.declarations, declaration], call.result_type, exact)


def result_is_named(call: calls.Call, name: str) -> Query:
    """Return a query that fails if `name` is not the result's class, as for a local class."""
    same = f"__nl_h::__nl_same<{name}, {call.plain_result_type}>::__nl_type"
    return _query(call.declarations, same)


def text(queries: Sequence[Query]) -> str:
    """Return the C++ that asks the queries, which follows the header."""
    lines = sorted({line for query in queries for line in query.includes.splitlines(True)})
    parts = [*lines, calls.PRELUDE, _PRELUDE, _START]
    for index, query in enumerate(queries):
        body = query.text.replace("__nl_tell<@", f"__nl_tell<{index}")
        # C linkage would join the declarations of different queries.
        body = re.sub(r'(?m)^extern "C" (?=__device__ void __nl_g)', "", body)
        parts.append(f'#line 1 "{_FILE}{index}"\nnamespace __nl_q{index} {{\n{body}}}\n')
    return "".join(parts)


def read(log: str, count: int) -> Reading:
    told: dict[int, Answer] = {}
    errors: dict[int, list[str]] = {}
    header_errors = []
    has_started = is_spoiled = False
    for block in _DIAGNOSTIC.split(log):
        if match := _ANSWER.search(block.partition("\n")[0]):
            if has_started:
                told[int(match[1])] = _answer(match[2])
            has_started = True
        elif error := _ERROR.match(block):
            if not has_started or error[1]:
                header_errors.append(block)
                continue
            blamed = re.findall(rf"{_FILE}(\d+)", block)
            if blamed or count == 1:
                errors.setdefault(int(blamed[-1]) if blamed else 0, []).append(block)
            # A template's error is reported for only one of the queries that use the template.
            is_spoiled |= not block.startswith(_FILE)
    answers = {} if is_spoiled or "Error limit reached" in log else told
    for index, blocks in errors.items():
        answers[index] = Answer(diagnostics=_without_generated_code(blocks[0]))
    return Reading(answers, "".join(header_errors))


def _answer(arguments: str) -> Answer:
    lists = re.findall(r"__nl_list<([^>]*)>", arguments)
    if len(lists) != 3:
        return Answer()
    layout, category, codes = ([*map(int, re.findall(r"\d+", numbers))] for numbers in lists)
    name = bytes(codes).decode(errors="replace").partition(" = ")[2].removesuffix("]")
    name = re.sub(r"__nl_q\d+::|<unnamed>::", "", name).replace("__nv_bool", "bool")
    size, alignment, problem = layout
    is_reference, is_assignable = map(bool, category)
    return Answer(name, size, alignment, _NOT_COPYABLE[problem], is_reference, is_assignable)


def _without_generated_code(diagnostic: str) -> str:
    def parts() -> Iterator[str]:
        for part in re.split(r"(?m)^(?=\S)", diagnostic):
            if own := re.match(r"numba_lto_\w+\(\d+\): ", part):
                part = _QUOTED_LINE.sub("", part[own.end() :], 1)
            part = re.sub(r"(?:__nl_q\d+::)?__nl_g\d+\b", "device function", part)
            part = re.sub(r" \(?(?:declared )?at line \d+(?: of numba_lto_\w+)\)?", "", part)
            yield from (line for line in part.splitlines() if line and "__nl_" not in line)

    return "\n".join(parts())
