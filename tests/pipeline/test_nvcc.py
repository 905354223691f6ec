"""Source(compiler="nvcc")."""

import os
import shutil
import tempfile

import psutil
import pytest
from support import (
    ENDLESS_SOURCE,
    F_SOURCE,
    QUICK_NVCC,
    build,
    calls_f,
    cubin,
    forget,
    multiplies_by,
    posix_only,
    python,
    source,
    wait_until,
    with_preamble,
)

import numba_lto
from numba_lto import Source
from numba_lto.cxx import manifest
from numba_lto.toolkit import nvcc_search
from test_binary_generation.nvcc import run as run_nvcc

pytestmark = [pytest.mark.nvcc, posix_only]


@pytest.fixture(autouse=True)
def fresh_headers_are_stored(monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    monkeypatch.setattr(manifest, "_CLOCK_LAG_NS", 0)


def through_nvcc(text, **options):
    return Source.from_string(text, compiler="nvcc", **{"options": QUICK_NVCC, **options})


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_host_code_compiles_once_also_after_a_move(tmp_path, f_cu, runs):
    f_cu.with_name("k.h").write_text("#pragma once\n#include <unistd.h>\n#define K 111")
    f_cu.write_text(source("K", prefix='#include "k.h"\nint main() { return getpid(); }\n'))
    first = cubin(Source(f_cu, compiler="nvcc"))
    assert multiplies_by(first, 111) and runs()["nvrtc"] == 1
    forget()
    moved = shutil.copytree(f_cu.parent, tmp_path / "moved")
    assert cubin(Source(moved / "f.cu", compiler="nvcc")) == first
    assert runs().keys() <= {"frontend"}
    (moved / "k.h").write_text("#include <unistd.h>\n#define K 37")
    assert multiplies_by(cubin(Source(moved / "f.cu", compiler="nvcc")), 37)


def test_a_second_process_compiles_nothing(f_cu):
    """In one process, nvcc is examined only once, and so its identity cannot differ."""
    program = with_preamble(f"""
        build(calls_f(numba_lto.Source("project/f.cu", compiler="nvcc", options={QUICK_NVCC})))
        print(numba_lto.stats()["nvrtc"])
    """)
    assert [python(program), python(program)] == ["1", "0"]


def test_paths_and_macros_reach_the_compiler_unchanged(tmp_path):
    odd = tmp_path / "a,b $HOME `touch x` 'c' \\d #é;"
    (odd / "inc").mkdir(parents=True)
    (odd / "inc/k.h").write_text("#define K 100")
    (odd / "beside.h").write_text("#include <k.h>")
    (odd / "f,$1.cu").write_text(
        source("(K + sizeof(TEXT) + SUM(1, 2))", prefix='#include "beside.h"\n')
    )
    defines = {"TEXT": r'"$A, `b`\\"', "SUM(a, b)": "(a + b)"}
    linked = Source(odd / "f,$1.cu", [odd / "inc"], defines, options=QUICK_NVCC, compiler="nvcc")
    assert multiplies_by(cubin(linked, lineinfo=True), 100 + 9 + 3)
    (odd / "inc/k.h").write_text("#define K 200")
    assert multiplies_by(cubin(linked, lineinfo=True), 212)


def test_what_nvcc_would_change_is_refused(tmp_path, monkeypatch):
    for options, reason in [
        ({"options": ["-Xcompiler=$(date)"]}, "to a shell"),
        ({"options": ["--options-file=more"]}, "remove the option"),
        ({"options": ["-Xcompiler"]}, "needs an argument"),
        ({"options": ["-DSUM(a,b)=a+b"]}, "at commas"),
        ({"options": ["-Xptxas", "-O2,--fmad=false"]}, "the linker runs ptxas"),
        ({"options": ["-Xptxas", "-O2 --fmad=false"]}, "the linker runs ptxas"),
        ({"headers": {"../up.h": ""}}, "a relative name"),
        ({"include_dirs": ["a\nb"]}, "line break"),
    ]:
        with pytest.raises(numba_lto.SettingError, match=reason):
            through_nvcc(F_SOURCE, **options)
    with pytest.raises(numba_lto.SettingError, match='"nvrtc" or "nvcc"'):
        Source("f.cu", compiler="clang")
    (tmp_path / "a,b").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "a,b"))
    with pytest.raises(numba_lto.SettingError, match="Set TMPDIR"):
        cubin(through_nvcc(F_SOURCE))


def test_the_key_has_the_variables_and_the_host_compiler(tmp_path, monkeypatch):
    linked = through_nvcc(source("K"))
    for factor in 3, 5:
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DK={factor}")
        assert multiplies_by(cubin(linked, lto=False), factor)
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
    real = shutil.which("gcc")
    for factor in 7, 9:
        wrapper = script(tmp_path / str(factor) / "gcc", f'exec {real} -DK={factor} "$@"')
        monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
        assert multiplies_by(cubin(linked, lto=False), factor)


def test_prototypes_are_checked():
    with pytest.raises(numba_lto.PrototypeError, match=r"f\(float ?\*.*int"):
        cubin(through_nvcc(F_SOURCE.replace("float x", "int x")))


def test_errors_name_the_file_and_the_fix(f_cu):
    f_cu.write_text('\n#include "gone.h"')
    with pytest.raises(numba_lto.CompileError, match=r"(?s)gone.h was not.*include_dirs.*f.cu:2"):
        cubin(Source(f_cu, options=QUICK_NVCC, compiler="nvcc"))
    f_cu.with_name("gone.h").write_text("int x;", encoding="utf-16")
    with pytest.raises(numba_lto.InputError, match=r"gone.h, which is in UTF-16.*UTF-8"):
        cubin(Source(f_cu, options=QUICK_NVCC, compiler="nvcc"))
    with pytest.raises(numba_lto.ToolchainError, match=r"(?s)empty file.*Unknown option '--bogus'"):
        cubin(through_nvcc(F_SOURCE, options=["--bogus"]))
    with pytest.raises(numba_lto.ToolchainError, match=r"argument expected after '-isystem'"):
        cubin(through_nvcc(F_SOURCE, options=["-isystem"]))


def test_missing_tools_get_their_install_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_CCBIN", str(tmp_path / "g++"))
    with pytest.raises(numba_lto.ToolchainError, match=r"apt install g\+\+"):
        cubin(through_nvcc(F_SOURCE))
    too_new = script(tmp_path / "nvcc", "echo release 99.1")
    monkeypatch.setattr(nvcc_search, "_candidates", lambda: [str(too_new)])
    with pytest.raises(numba_lto.ToolchainError, match=r"of CUDA 99.1.* install .*cuda-nvcc>="):
        cubin(through_nvcc(F_SOURCE))


def test_a_timeout_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "1")
    monkeypatch.setenv("NUMBA_LTO_TIMEOUT", "2")
    with pytest.raises(numba_lto.WorkerError, match="NUMBA_LTO_TIMEOUT"):
        linker = numba_lto.Linker(cc=(9, 0))
        linker.add_file_guess_ext(through_nvcc(ENDLESS_SOURCE))
        linker.complete()

    def commands():
        return [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]

    wait_until(lambda: not any(str(scratch) in command for command in commands()))
    assert os.listdir(scratch) == []


def test_device_code_may_call_constexpr_functions_of_the_host():
    prefix = "constexpr float larger(float a, float b) { return a < b ? b : a; }\n"
    text = source("larger(x, 0) * 111.f", prefix=prefix)
    assert multiplies_by(cubin(through_nvcc(text)), 111)


HOST_CODE = """
inline float host(float x) { return x; }
template <class T> __host__ __device__ constexpr bool is_byte() { return sizeof(T) == 1; }
template <class T> __host__ __device__ T warned(T x) { return host(x); }
#pragma nv_exec_check_disable
template <class T> __host__ __device__ T silenced(T x) { return host(x); }
constexpr float indirect(float x) { return x > 5 ? host(x) : x; }
constexpr float throwing(float x) { if (x > 5) throw 1; return x; }
template <class T> __host__ __device__ T only_for_bytes(T x) { return is_byte<T>() ? warned(x) : x; }
__device__ float optional(float x) { float (*g)(float) = nullptr; return g ? g(x) : x; }
double on_the_host(double x) { return warned(x) + silenced(x); }
"""  # noqa: E501


@pytest.mark.parametrize("arch", ["sm_90", pytest.param("sm_100", marks=pytest.mark.long)])
def test_a_call_of_host_code_is_refused_only_where_device_code_can_reach_it(arch):
    def built(*functions):
        calls = " + ".join(f"{name}(x)" for name in functions)
        text = source(f"({calls}) * 111.f", prefix=HOST_CODE)
        return build(calls_f(through_nvcc(text, options=[*QUICK_NVCC, "-w"])), arch=arch).cubin

    assert multiplies_by(built("only_for_bytes", "optional"), 111)
    dropped = "warned", "silenced", "indirect", "throwing"
    with pytest.raises(numba_lto.CompileError, match="calls host code") as caught:
        built(*dropped)
    assert all(name in caught.value.message for name in dropped)


@pytest.mark.parametrize(
    "options",
    [
        ["-Xcompiler", "-DK=111"],
        ["--compiler-options", "-Itwo", "-include", "k.h"],
        ["-Xcompiler=-DA=100,-DK=A+11"],
        ["-DA=100,K=A+11"],
        ["--define-macro", 'A=1,K=sizeof("a,b")+107', "-D=B"],
        ["-DK=(1\\,111),A,B", "-UA,B"],
        ["-Ione,two", "--pre-include=empty.h,k.h"],
        ["-I", 'one,"th,ree"', "-include=k.h"],
    ],
    ids=" ".join,
)
def test_options_are_read_as_nvcc_reads_them(options, tmp_path):
    for folder in "two", "th,ree":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "empty.h").write_text("")
        (tmp_path / folder / "k.h").write_text("#define K 111")
    text = source("float(K)")
    (tmp_path / "f.cu").write_text(text)
    run_nvcc("f.cu", "-ptx", "-rdc=true", *QUICK_NVCC, *options, "-o", "oracle.ptx")
    assert multiplies_by(cubin("oracle.ptx"), 111)
    assert multiplies_by(cubin(through_nvcc(text, options=[*QUICK_NVCC, *options])), 111)
