import logging
import os
import shutil

import pytest
from numba import cuda
from support import (
    F_SOURCE,
    ROOT,
    cubin,
    finish,
    forget,
    multiplies_by,
    python,
    source,
    start_python,
    with_preamble,
)

from numba_lto import Source
from numba_lto.cxx.includes import SearchPath
from numba_lto.cxx.manifest import Recorder
from numba_lto.toolkit import libraries

EVERYTHING = {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}


@pytest.fixture
def header(f_cu):
    f_cu.write_text(source("K", prefix='#include "k.cuh"\n'))
    f_cu.with_name("k.cuh").write_text("#define K 111")
    return f_cu.with_name("k.cuh")


def test_modes(f_cu, runs, monkeypatch):
    right = cubin(f_cu)
    for mode, expected in [
        ("on", {}),
        ("off", EVERYTHING),
        ("content", {"frontend": 1}),
        ("verify", EVERYTHING),
    ]:
        monkeypatch.setenv("NUMBA_LTO_CACHE", mode)
        forget()
        runs()
        assert cubin(f_cu) == right
        assert runs() == expected, mode


@pytest.mark.slow
def test_verify_agrees_with_a_run_from_another_folder(f_cu, tmp_path):
    right = cubin(f_cu)
    (tmp_path / "elsewhere").mkdir()
    code = "import os, sys, support; os.chdir('elsewhere'); print(support.cubin(sys.argv[1]).hex())"
    environment = {"PYTHONPATH": str(ROOT / "tests"), "NUMBA_LTO_CACHE": "verify"}
    assert python(code, f_cu, **environment) == right.hex()


def test_an_edit_that_keeps_size_and_time_is_seen_and_explained(f_cu, header, runs, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    cubin(f_cu, cache=True)
    before = header.stat()
    header.write_text("#define K 222")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert multiplies_by(cubin(f_cu, cache=True), 222)
    assert "header k.cuh changed" in caplog.messages[-1]

    header.write_text("#define K 111")
    runs()
    assert multiplies_by(cubin(f_cu, cache=True), 111)
    assert runs() == {} and caplog.messages[-1].endswith("hit (source tier)")


@pytest.mark.parametrize(
    ("directive", "new_file"),
    [
        ('#include "lib/k.h"', "project/lib/k.h"),
        ("#include <lib/k.h>", "first/lib/k.h"),
        ('#define H "lib/k.h"\n#include H', "project/lib/k.h"),
        ("#define H <lib/k.h>\n#include H", "first/lib/k.h"),
        ('#if __has_include("o.h")\n#define K 222\n#else\n#define K 111\n#endif', "project/o.h"),
        ("#include <cuda_runtime.h>\n#ifndef K\n#define K 111\n#endif", "first/cuda_runtime.h"),
    ],
)
def test_a_new_file_that_shadows_a_header(tmp_path, f_cu, runs, directive, new_file):
    def write(name, factor):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#define K {factor}")

    write("second/lib/k.h", 111)
    f_cu.write_text(source("K", prefix=directive + "\n"))
    linked = Source(f_cu, include_dirs=["first", "second"])
    for _ in range(3):  # a header that only a macro names is not trusted while it is brand new
        forget()
        runs()
        assert multiplies_by(cubin(linked), 111)
    assert "nvrtc" not in runs()
    write(new_file, 222)
    assert multiplies_by(cubin(linked), 222)
    (tmp_path / new_file).unlink()
    assert multiplies_by(cubin(linked), 111)


@pytest.mark.parametrize(
    ("prefix", "defines"),
    [
        ('#define PROBE __has_include\n#if PROBE("o.h")', {}),
        ('#define H "o.h"\n#if __has_include(H)', {}),
        ('#if __has_include(/* optional */ "o.h")', {}),
        ("#define HAS(name) __has_include(<name>)\n#if HAS(o.h)", {}),
        ("#if HAS(o.h)", {"HAS(name)": "__has_include(<name>)"}),
        ("#if FOUND", {"FOUND": '__has_include("o.h")'}),
        ('#include "lib/probe.h"\n#if FOUND', {}),
    ],
)
def test_a_new_file_that_a_macro_asks_about(f_cu, prefix, defines):
    (f_cu.parent / "lib").mkdir()
    (f_cu.parent / "lib" / "probe.h").write_text('#define FOUND __has_include("o.h")')
    f_cu.write_text(source("K", prefix=prefix + "\n#define K 222\n#else\n#define K 111\n#endif\n"))
    assert multiplies_by(cubin(Source(f_cu, [f_cu.parent], defines)), 111)
    f_cu.with_name("o.h").touch()
    assert multiplies_by(cubin(Source(f_cu, [f_cu.parent], defines)), 222)


def test_comments_and_feature_tests_do_not_prevent_a_hit(f_cu, runs):
    prefix = """// Built on __DATE__.
    #define MESSAGE "ERROR"
    #ifndef __has_include
    #define __has_include(x) 0
    #endif
    #if defined(__has_include) && __has_include(<o.h>)
    #endif
    """
    f_cu.write_text(source(prefix=prefix))
    cubin(f_cu), runs(), cubin(f_cu)
    assert runs() == {}


def test_a_macro_that_puts_a_headers_path_in_the_code(f_cu, tmp_path):
    f_cu.write_text(source(prefix='#define HERE __FILE__\n#include "k.cuh"\n'))
    f_cu.with_name("k.cuh").write_text("__device__ char where[] = HERE;")
    cubin(f_cu, lto=False)
    moved = shutil.copytree(f_cu.parent, tmp_path / "elsewhere")
    assert bytes(moved) in cubin(moved / "f.cu", lto=False)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_header_edited_during_the_compile_is_not_recorded(f_cu, header, is_edited):
    recorder = Recorder(SearchPath((str(f_cu.parent),), frozenset()), f_cu.read_bytes(), {})
    if is_edited:
        header.write_text("#define K 222")
    assert (recorder.finish([str(header)]) is None) == is_edited


def test_the_time_of_day_is_never_cached(runs):
    for _ in range(2):
        runs()
        cubin(cuda.CUSource(F_SOURCE + "__device__ char when[] = __TIME__;"))
        assert runs()["nvrtc"] >= 1


@pytest.mark.parametrize(
    ("options", "extra", "moves"),
    [
        ({}, "", True),
        ({}, "\n// assert(x)\n#define STATIC_ASSERT(x)\nSTATIC_ASSERT(1)", True),
        ({"lineinfo": True}, "", False),
        ({"lto": False}, "\n__device__ char where[] = __FILE__;", False),
    ],
)
def test_a_moved_project(tmp_path, f_cu, header, runs, monkeypatch, options, extra, moves):
    header.write_text("#define K 111" + extra)
    cubin(f_cu, **options)
    moved = shutil.copytree(f_cu.parent, tmp_path / "elsewhere") / "f.cu"
    runs()
    cached = cubin(moved, **options)
    assert ("nvrtc" not in runs()) == moves
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    assert cached == cubin(moved, **options)


@pytest.mark.parametrize(
    ("library", "stage"), [("nvrtc", "nvrtc"), ("nvvm", "nvvm"), ("nvJitLink", "link")]
)
def test_another_build_of_a_library_is_a_miss(tmp_path, f_cu, library, stage):
    cubin(f_cu)
    path = libraries.find(library).path
    for name in os.listdir(os.path.dirname(path)):
        if "builtins" in name:
            os.symlink(os.path.join(os.path.dirname(path), name), tmp_path / name)
    copy = shutil.copy(path, tmp_path)
    with open(copy, "ab") as file:
        file.write(b"patched")
    code = "import support; support.cubin(sys.argv[2]); print(numba_lto.stats()[sys.argv[3]])"
    preload = "import ctypes, sys, numba_lto; ctypes.CDLL(sys.argv[1]); numba_lto.enable(); "
    assert python(preload + code, copy, f_cu, stage, PYTHONPATH=str(ROOT / "tests")) == "1"
    os.unlink(copy)


def test_warnings_and_logs_come_back_on_a_hit(f_cu):
    f_cu.write_text(F_SOURCE + "__device__ void g() { int unused; }")
    code = with_preamble("print(build(calls_f(sys.argv[1], cache=True)).log)")
    first, second = (start_python(code, f_cu, NUMBA_LTO_LOG="info").communicate() for _ in range(2))
    assert first[0] == second[0] and "registers" in first[0]
    assert "not built before" in first[1] and "hit (source tier)" in second[1]
    assert all(f"{f_cu}(2): warning" in errors for _, errors in (first, second))


def test_keys_do_not_depend_on_hash_seed_or_compile_order():
    code = "import sys, order_sensitive; order_sensitive.main(int(sys.argv[1]))"
    environment = {"PYTHONPATH": str(ROOT / "tests"), "NUMBA_LTO_CACHE": "off"}
    runs = [start_python(code, seed, PYTHONHASHSEED=str(seed), **environment) for seed in range(3)]
    first, *others = (finish(run).splitlines() for run in runs)
    assert len(first) >= 12
    assert others == [first, first]
