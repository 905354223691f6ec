"""Each test meets an error, does what its first paragraph says, and gets a working build."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from numba import cuda
from support import F_SOURCE, KERNEL_SOURCE, build, calls_f, cubin, multiplies_by, source

import numba_lto
from numba_lto.binaries import archive
from numba_lto.host.numba_cuda import targets
from numba_lto.toolkit import culink
from test_binary_generation import nvcc


def advice(attempt, *arguments, **options):
    with pytest.raises(numba_lto.Error) as caught:
        attempt(*arguments, **options)
    return str(caught.value).partition("\n\n")[0]


def quoted(text):
    return [command.split() for command in re.findall(r"`([^`]+)`", text)]


def works(*items, **options):
    return multiplies_by(cubin(*items, **options), 111)


def test_an_unknown_extension():
    Path("f.cuh").write_text(F_SOURCE)
    text = advice(cubin, "f.cuh")
    assert "cuda.CUSource" in text and works(cuda.CUSource(F_SOURCE))
    extension = re.search(r"one of (\.\w+)", text)[1]
    assert works(shutil.copy("f.cuh", f"f{extension}"))


def test_bare_bytes_a_folder_and_a_relative_path(f_cu):
    assert "Wrap code in memory in cuda.CUSource" in advice(cubin, F_SOURCE.encode())
    assert works(cuda.CUSource(F_SOURCE.encode()))
    os.mkdir("all.cu")
    assert "Name each file" in advice(cubin, "all.cu")
    assert works(shutil.copy(f_cu, "all.cu"))
    start = re.search(r"relative paths start from (.*)\)", advice(cubin, "f.cu"))[1]
    assert works(os.path.relpath(f_cu, start))


@pytest.mark.parametrize(
    ("name", "spoil", "fix"),
    [
        ("f.o", lambda data: b"", "copy it again"),
        ("f.o", lambda data: data[:-99], "copy it again"),
        ("f.cu", lambda data: data + bytes(9), "copy it again"),
        ("f.fatbin", lambda data: b"<html>", "copy it again"),
        ("f.o", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_fetched_again(binaries, name, spoil, fix):
    Path(name).write_bytes(spoil(binaries[name].read_bytes()))
    kernel = calls_f(name)
    assert fix in advice(build, kernel)
    shutil.copy(binaries[name], name)
    assert multiplies_by(build(kernel).cubin, 111)


def test_an_archive_that_is_too_large_or_too_deep(binaries, monkeypatch):
    objects = [binaries[name].read_bytes() for name in ("g.o", "f.o")]
    nested = archive.write(objects)
    for _ in range(8):
        nested = archive.write([nested])
    assert "the objects themselves in one archive" in advice(cubin, cuda.Archive(nested))
    assert works(cuda.Archive(archive.write(objects)))
    monkeypatch.setattr("numba_lto.binaries.buffers.SIZE_LIMIT", sum(map(len, objects)))
    assert "Split it" in advice(cubin, cuda.Archive(archive.write(objects)))
    assert works(*(cuda.Archive(archive.write([member])) for member in objects))


@pytest.mark.skipif(not shutil.which("ar"), reason="there is no ar")
def test_a_thin_archive(binaries):
    subprocess.run(["ar", "rcT", "f.a", shutil.copy(binaries["f.o"], "f.o")], check=True)
    assert "Pass its path" in advice(cubin, cuda.Archive(Path("f.a").read_bytes()))
    assert works("f.a")
    os.rename("f.o", "moved.o")
    assert "Build the archive again" in advice(cubin, "f.a")
    os.unlink("f.a")
    subprocess.run(["ar", "rcT", "f.a", "moved.o"], check=True)
    assert works("f.a")


@pytest.mark.parametrize(
    ("before", "fix", "after"),
    [
        (F_SOURCE.replace('extern "C" ', ""), 'Declare it extern "C"', F_SOURCE),
        (F_SOURCE.replace("int f", "inline int f"), "neither static, inline", F_SOURCE),
    ],
)
def test_a_source_that_exports_nothing(before, fix, after):
    assert fix in advice(cubin, cuda.CUSource(before))
    assert works(cuda.CUSource(after))


def test_a_close_name_and_a_missing_file(f_cu):
    meant = re.search(r"defines (\w+)\. Did you mean", advice(cubin, f_cu, name="ff"))[1]
    assert works(f_cu, name=meant)
    assert "Add the file that defines it" in advice(cubin)
    assert works(f_cu)


@pytest.mark.parametrize("name", ["no_rdc.o", "host.o"])
def test_an_object_without_relocatable_code(binaries, name):
    (_, *flags), *_ = quoted(advice(cubin, binaries[name]))
    text = shutil.copy(binaries.source, "f.cpp" if name == "host.o" else "f.cu")
    nvcc.run("-c", "-arch=sm_90", *flags, text, "-o", "f.o")
    assert works("f.o")


def test_duplicates():
    text = advice(cubin, cuda.CUSource(source()), cuda.CUSource(source(3)))
    assert "Link only one of them, or rename one" in text and "static" not in text
    assert works(cuda.CUSource(source()), cuda.CUSource(source(3, "renamed")))

    def with_helpers(specifier):
        helper = f"{specifier} __device__ __noinline__ float half_of(float x) {{ return x / 2; }}\n"
        return [cuda.CUSource(source("111 * half_of(2)", name, helper)) for name in "fg"]

    assert "static or inline" in advice(cubin, *with_helpers(""))
    assert cubin(*with_helpers("static")) and cubin(*with_helpers("inline"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("f.o", ["-c", "-gencode=arch=compute_80,code=sm_80"]),
        ("f.ptx", ["-ptx", "-arch=compute_100"]),
        ("f.fatbin", ["-fatbin", "-gencode=arch=compute_100a,code=lto_100a"]),
    ],
)
def test_code_for_another_gpu(binaries, name, flags):
    nvcc.run(binaries.source, "-rdc=true", *flags, "-o", name)
    for fix in quoted(advice(cubin, name)):
        nvcc.run(binaries.source, "-rdc=true", flags[0], *fix, "-o", name)
        assert works(name)


def test_a_member_for_another_gpu(binaries):
    def library(name):
        members = [binaries[n].read_bytes() for n in ("g.o", "no_rdc.o", name)]
        return cuda.Archive(archive.write(members, ["g.o", "other.o", "f.o"]), "lib.a")

    text = advice(cubin, library("sm_75.o"))
    assert "lib.a (f.o) has no code for sm_90" in text and "-rdc" not in text
    assert works(library("f.o"))


def test_python_code_that_was_compiled_for_another_gpu():
    def compiled(cc):
        how = {"abi_info": {"abi_name": "g"}, "cc": cc, "output": "ltoir"}
        return cuda.LTOIR(cuda.compile(lambda: 1, "int32()", **how)[0])

    f = cuda.CUSource(F_SOURCE)
    cc = re.search(r"cc=\((\d+), (\d)\)", advice(cubin, f, compiled((10, 0)))).groups()
    assert works(f, compiled(tuple(map(int, cc))))


def linked_for(cc, item):
    linker = numba_lto.Linker(cc=cc)
    linker.add_cu(KERNEL_SOURCE)
    linker.add_file_guess_ext(item)
    return linker.complete().code


def test_a_linker_for_the_wrong_target(binaries, f_cu):
    nvcc.run(f_cu, "-rdc=true", "-ptx", "-arch=compute_90a", "-o", "f.ptx")
    assert "cc=(9, 0, 'a')" in advice(linked_for, (9, 0), "f.ptx")
    assert multiplies_by(linked_for((9, 0, "a"), "f.ptx"), 111)
    text = advice(linked_for, (19, 0), f_cu)
    assert "needs a later CUDA release" in text
    assert linked_for(divmod(int(re.findall(r"sm_(\d+)", text)[-1]), 10), f_cu)


def test_options_of_the_link(f_cu):
    options = ["-O3", "-nonsense"]
    bad = re.search(r"the option (\S+) .* Remove it", advice(cubin, f_cu, link_options=options))[1]
    assert works(f_cu, link_options=[option for option in options if option != bad])
    assert "-nonsense. Remove the option" in advice(culink.translate, options)
    assert culink.translate(options[:1])


@pytest.mark.parametrize(
    ("wrong", "fix", "right"),
    [
        ({"options": ["-arch=sm_80"]}, "remove the option -arch=sm_80", {}),
        ({"options": ["--nonsense"]}, "Check its options: --nonsense", {}),
        ({"options": [3]}, "a list of strings", {"options": ["-DN=3"]}),
        ({"fastmath": 1}, "True, False or None", {"fastmath": True}),
        ({"defines": ["N"]}, '{"N": 4}', {"defines": {"N": 4}}),
        ({"defines": {"N": "1\n+2"}}, "on one line", {"defines": {"N": "1+2"}}),
        ({"std": "gnu"}, '"c++20"', {"std": "c++20"}),
        ({"headers": {"a.h": 1}}, "a name and text", {"headers": {"a.h": "..."}}),
    ],
)
def test_options_of_a_source(wrong, fix, right):
    assert fix in advice(lambda: cubin(numba_lto.Source.from_string(F_SOURCE, **wrong)))
    assert works(numba_lto.Source.from_string(F_SOURCE, **right))


def test_the_driver_back_end_with_lto(f_cu, monkeypatch):
    kernel = calls_f(f_cu, lto=True)
    monkeypatch.setenv("NUMBA_LTO_BACKEND", "driver")
    variable = re.search(r"(\w+)=driver is set\. Unset", advice(build, kernel))[1]
    monkeypatch.delenv(variable)
    assert multiplies_by(build(kernel).cubin, 111)


def test_libdevice_that_is_installed_again(f_cu, tmp_path, monkeypatch):
    libdevice, folders = targets.TOOLKIT.files()
    monkeypatch.setattr(targets.TOOLKIT, "files", lambda: (str(tmp_path / "device.bc"), folders))
    assert "Install it again" in advice(cubin, f_cu)
    shutil.copy(libdevice, "device.bc")
    assert works(f_cu)


@pytest.mark.filterwarnings("error:.*linked without LTO")
def test_the_ways_out_of_debug_with_lto(f_cu):
    assert cubin(f_cu, debug=True, opt=False, lto=False)
    assert works(f_cu, lineinfo=True, lto=True)
