"""Sources and headers as editors save them, and files that cannot be either."""

import os

import pytest
from support import F_SOURCE, cubin, forget, link, multiplies_by, posix_only, source

import numba_lto
from numba_lto import Source

FORMS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r", 1).encode(),
}
REFUSED_FORMS = {
    "utf-16-le unmarked": lambda text: text.encode("utf-16-le"),
    "utf-16-be unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be": lambda text: ("\ufeff" + text).encode("utf-32-be"),
    "doubled line ends": lambda text: text.replace("\n", "\r\r\n").encode(),
}
ONCE = "#pragma once\nstruct Once {};\n"
# The source's first lines, and its headers. Each makes K 111, and those with * are saved oddly.
PROJECTS = {
    "namesakes": (
        '#include "c.h"\n#include "lib/a.h"\n#define K (A + B)',
        {"*c.h": "#define A 100", "lib/a.h": '#include "c.h"', "*lib/c.h": "#define B 11"},
    ),
    "a namesake behind a macro": (
        '#include "c.h"\n#include NEXT',
        {
            "*c.h": '#pragma once\n#define NEXT "lib/a.h"',
            "lib/a.h": '#include "c.h"\n#ifndef K\n#define K 7\n#endif',
            "lib/c.h": "#define K 111",
        },
    ),
    "a name that is put together": (
        "#define S(x) #x\n#define H(x) S(lib/x.h)\n#include H(a)",
        {
            "lib/a.h": "#include H(b)",
            "*inc/lib/b.h": '#include "c.h"',
            "*inc/lib/c.h": "#define K 111",
        },
    ),
    "quoted and angled": (
        '#include "c.h"\n#define H <c.h>\n#include H\n#define K (A + B)',
        {"c.h": "#define A 100", "*inc/c.h": "#define B 11"},
    ),
    "once through two spellings": (
        '#include "o.h"\n#include "lib/../o.h"\n#include "lib/a.h"\n#define K 111',
        {"*o.h": ONCE, "lib/a.h": '#include "../o.h"'},
    ),
    "a circle": (
        '#include "lib/a.h"',
        {"*lib/a.h": '#pragma once\n#include "../lib/a.h"\n#define K 111'},
    ),
    "include_next": (
        "#include <c.h>\n#define K (A + B)",
        {"*inc/c.h": "#define A 100\n#include_next <c.h>", "*more/c.h": "#define B 11"},
    ),
    "a probe from another folder": (
        '#define H "c.h"\n#include H\n#include "lib/a.h"',
        {"*c.h": "#define K 111", "lib/a.h": '#if __has_include("c.h")\n#error found\n#endif'},
    ),
    "from a toolkit header": (
        "#include <cuComplex.h>\n#include <cassert>",
        {"*inc/assert.h": "#define K 111"},
    ),
    "lines and strings are kept": (
        '# /* a */ include \\\n"c.h"\n#define K (sizeof(R"(#include "c.h")") + 90 + L)',
        {"*c.h": '/*\n#include "c.h" */\n#include "d.h"\nenum { L = __LINE__ + 1 };', "*d.h": ""},
    ),
}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("project", "form"),
    [(project, "mark") for project in PROJECTS]
    + [("a name that is put together", form) for form in FORMS if form != "mark"],
)
def test_a_header_in_any_form_however_it_is_reached(tmp_path, project, form):
    start, headers = PROJECTS[project]
    path = write(tmp_path / "f.cu", source("K", prefix=start + "\n").encode())
    cubins = []
    for encode in str.encode, FORMS[form]:
        for name, text in headers.items():
            save = encode if name.startswith("*") else str.encode
            write(tmp_path / name.lstrip("*"), save(f"// A header.\n{text}\n"))
        cubins.append(link(Source(path, ["inc", "more"]), lto=True))
    assert multiplies_by(cubins[0], 111) and cubins[1] == cubins[0]


@pytest.mark.parametrize("form", REFUSED_FORMS)
def test_other_forms_are_named_with_the_fix(binaries, tmp_path, form):
    save = REFUSED_FORMS[form]
    write(tmp_path / "odd.h", header := save("#define K \\\n111\n"))
    text = source("K", prefix='#include "odd.h"\n')
    for name, make in {
        "odd.cu": lambda: write(tmp_path / "odd.cu", save(F_SOURCE + "\n")),
        "odd.ptx": lambda: write(tmp_path / "odd.ptx", save(binaries["f.ptx"].read_text())),
        "odd.h,": lambda: write(tmp_path / "f.cu", text.encode()),
        "odd.h'": lambda: Source.from_string(text, headers={"odd.h": header}),
    }.items():
        with pytest.raises(numba_lto.Error, match=f"{name} .*Save it as UTF-8"):
            link(make())


def test_namesakes_through_one_macro_must_be_plain(tmp_path):
    start = '#define H "c.h"\n#include "lib/a.h"\n#include H\n'
    path = write(tmp_path / "f.cu", source("(A + B)", prefix=start).encode())
    write(tmp_path / "lib/a.h", b"#include H")
    write(tmp_path / "lib/c.h", b"#define B 11")
    marked = write(tmp_path / "c.h", FORMS["mark"]("#define A 100"))
    with pytest.raises(numba_lto.CompileError, match=f"Save {marked} as UTF-8"):
        link(path)
    write(marked, b"#define A 100")
    assert multiplies_by(link(path), 111)


def test_a_marked_header_from_an_option_and_from_a_header_in_memory(tmp_path):
    write(tmp_path / "inc/k.h", FORMS["mark"]("#define K 111"))
    forced = Source.from_string(source("K"), include_dirs="inc", options=["--pre-include=k.h"])
    text = source("K", prefix='#include "m.h"\n')
    through = Source.from_string(text, include_dirs="inc", headers={"m.h": '#include "k.h"'})
    assert multiplies_by(link(forced), 111) and multiplies_by(link(through), 111)


def test_a_long_string_in_a_macro_is_not_taken_for_a_path(f_cu):
    f_cu.with_name("k.h").write_text("#define K 111")
    prefix = f'#define DATA "{"a/" * 5000}"\n#define H "k.h"\n#include H\n'
    f_cu.write_text(source("K", prefix=prefix))
    assert multiplies_by(link(f_cu), 111)


def test_windows_line_ends_in_a_raw_string(f_cu):
    f_cu.write_text(source("sizeof(K)", prefix='#include "k.h"\n'))
    write(f_cu.with_name("k.h"), b'const char K[] = R"(a\r\nbcd)";\r\n')
    assert multiplies_by(link(f_cu), 6)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_bytes_that_are_not_utf8_are_kept(f_cu, mark):
    text = mark + b'// \xa9 ACME\n#define %b (sizeof("\xc3\xa9") * 10 + sizeof("\xe9"))\n'
    write(f_cu.with_name("k.h"), text % b"B")
    write(f_cu, text % b"A" + source("(A * 100 + B)", prefix='#include "k.h"\n').encode())
    assert multiplies_by(link(f_cu), 3232)


@posix_only
@pytest.mark.parametrize(
    ("start", "size", "cause"),
    [
        (b"", 8 << 30, "larger than 2 GiB"),
        (b"// Text.\n" * 200_000, 1 << 30, "not text"),
        (b"version https://git-lfs.github.com/spec/v1\n", 43, "git lfs pull"),
    ],
    ids=["too large", "not text", "pointer"],
)
def test_a_file_that_cannot_be_a_header(f_cu, start, size, cause):
    header = f_cu.with_name("k.h")
    header.touch()
    for directive in (
        '#include "k.h"\n',
        '#define H "k.h"\n#include H\n',
        "#define S(x) #x\n#include S(k.h)\n",
    ):
        f_cu.write_text(directive + F_SOURCE)
        header.write_text("")
        assert multiplies_by(link(f_cu), 111)
        os.truncate(write(header, start), size)
        with pytest.raises(numba_lto.InputError, match=rf"f\.cu includes .*k\.h, which .*{cause}"):
            link(f_cu)
    f_cu.write_text('#if !__has_include("k.h")\n#include "k.h"\n#endif\n' + F_SOURCE)
    assert multiplies_by(link(f_cu), 111)


def test_equal_sources_link_once_only_if_they_compile_to_the_same(tmp_path):
    def links(text, files, other="b/w.cu"):
        root = tmp_path / str(len(os.listdir(tmp_path)))
        text += '\nextern "C" __device__ int g() { return V; }'
        for name, content in {"a/w.cu": text, other: text, **files}.items():
            write(root / name, content.encode())
        forget()
        try:
            return bool(cubin(Source.from_string(F_SOURCE), root / "a/w.cu", root / other))
        except numba_lto.LinkError as error:
            assert "g" in error.message.split() or "'g'" in str(error)
            return False

    equal = {"a/v.h": "#define V 1", "b/v.h": "#define V 1"}
    assert links('#include "v.h"', equal, "b/renamed.cu")
    assert links('#include "v.h"\n#if 0\n#include "x.h"\n#endif', equal | {"a/x.h": ""})
    assert not links('#include "v.h"', equal | {"b/v.h": "#define V 2"})
    assert not links(
        '#if __has_include("v.h")\n#define V 1\n#else\n#define V 2\n#endif', {"a/v.h": ""}
    )
    assert not links("#define V sizeof(__FILE__)", {}, "b/renamed.cu")
    assert not links(
        '#include "v.h"',
        dict.fromkeys(["a/v.h", "bb/v.h"], "const int V = sizeof(__FILE__);"),
        "bb/w.cu",
    )
