import os
import shutil
import subprocess

import pytest
from numba import cuda
from support import F_SOURCE, calls_f, cubin, link, multiplies_by, source, together

import numba_lto
from numba_lto.toolkit import libraries
from test_binary_generation.generate import KINDS

both_ways = pytest.mark.parametrize("lto", [True, False])


@pytest.fixture(autouse=True)
def nothing_leaks(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def failure(*items, kind=numba_lto.LinkError, **options):
    with pytest.raises(kind) as caught:
        cubin(*items, **options)
    return caught.value


@both_ways
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_rdc.o", "was built without -rdc"),
        ("no_rdc.cubin", "was built without -rdc"),
        ("no_rdc.a", "(no_rdc.o) was built without -rdc"),
        ("host.o", "has no device code"),
        ("cxx.o", "has it under the C++ name _Z1fPff"),
        ("cxx.ltoir", "has it under the C++ name _Z1fPff"),
    ],
)
def test_why_a_symbol_is_undefined(binaries, name, cause, lto):
    message = failure(binaries[name], lto=lto).message
    assert "Undefined symbol 'f'" in message
    assert f"{binaries[name]} {cause}" in message


@both_ways
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (F_SOURCE.replace('extern "C" ', ""), 'Declare it extern "C"'),
        (F_SOURCE.replace('extern "C" ', "namespace n { ") + "}", "C++ name _ZN1n1fEPff"),
        (F_SOURCE.replace('extern "C"', "[[maybe_unused]] static"), "does not export it"),
        (source(name="ff"), "a.cu defines ff. Did you mean that?"),
        (source(name="unrelated"), "It was not found in a.cu"),
    ],
)
def test_why_a_source_does_not_define_it(text, cause, lto):
    assert cause in failure(cuda.CUSource(text, "a.cu"), lto=lto).message


@pytest.mark.parametrize(
    "pair",
    [
        *[("f.ltoir", "f.ptx"), ("f.ptx", "f.ltoir"), ("f.cu", "f.o"), ("f.cubin", "f.ptx")],
        *[("f.ltoir", "lto.o"), ("f.cu", "f.ltoir")],
    ],
)
def test_a_duplicate_names_both_inputs(binaries, pair):
    first, second = (binaries[name] for name in pair)
    message = failure(first, binaries["g.o"], second).message
    assert f"f is defined more than once: in {first} and in {second}." in message


def test_the_log_has_stderr_and_whole_names():
    names = ["a rather long name that Python would have freed.cu", "sécond.cu"]
    sources = [cuda.CUSource(source(n), name) for n, name in enumerate(names)]
    log = failure(*sources, lto=False).log
    assert f"Multiple definition of 'f' in '{names[1]}', first defined in '{names[0]}'" in log


@pytest.mark.parametrize("name", ["sm_75.o", "sm_75.cubin"])
def test_no_code_for_the_target(binaries, runs, name):
    message = failure(binaries[name], kind=numba_lto.InputError).message
    assert f"{binaries[name]} has no code for sm_90. It has sm_75 (cubin)" in message
    assert "-gencode arch=compute_90,code=sm_90" in message
    assert "link" not in runs()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"<html>404</html>", "does not look like fatbin"),
    ],
)
def test_files_that_are_not_what_they_claim(tmp_path, contents, cause):
    (tmp_path / "f.fatbin").write_bytes(contents)
    message = failure("f.fatbin", kind=numba_lto.InputError).message
    assert str(tmp_path / "f.fatbin") in message and cause in message


def test_a_huge_file_a_folder_and_a_pipe(tmp_path):
    with open("huge.a", "wb") as file:
        file.truncate((2 << 30) + 1)
    assert "huge.a is larger than 2 GiB" in failure("huge.a").message
    os.mkdir("folder.o")
    assert "folder.o" in failure("folder.o", kind=numba_lto.InputError).message
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe.cu")
        assert "pipe.cu is not a regular file" in failure("pipe.cu").message


@pytest.mark.skipif(not shutil.which("ar"), reason="there is no ar")
def test_thin_archives(binaries, tmp_path):
    (tmp_path / "my objects").mkdir()
    shutil.copy(binaries["f.o"], tmp_path / "my objects")
    subprocess.run(["ar", "rcT", "thin.a", "my objects/f.o"], check=True)
    assert cubin("thin.a") == cubin(binaries["f.a"])
    os.unlink("my objects/f.o")
    assert "thin archive, and its member" in failure("thin.a").message


@pytest.mark.parametrize("name", [*KINDS, "compressed.fatbin"])
def test_cut_and_zero_tailed_inputs(binaries, tmp_path, monkeypatch, name):
    monkeypatch.setenv("NUMBA_LTO_TIMEOUT", "20")
    data, right = binaries[name].read_bytes(), link(binaries[name])
    points = {*(len(data) * n // 6 for n in range(6)), 3, 20, len(data) - 40, len(data) - 1}
    for point in sorted(points):
        for tail in b"", bytes(len(data) - point):
            (tmp_path / name).write_bytes(data[:point] + tail)
            try:
                assert link(name) == right, (point, len(tail))
            except numba_lto.Error as error:
                assert name in str(error)
    (code,) = together(lambda: link(cuda.CUSource(source(222))))
    assert multiplies_by(code, 222)


def test_without_nvjitlink(f_cu, monkeypatch):
    monkeypatch.setattr(libraries, "nvjitlink_version", lambda: None)
    with pytest.raises(numba_lto.ToolchainError, match=r"lto=True needs nvJitLink.*pip install"):
        calls_f(f_cu, lto=True)
    assert calls_f(f_cu).targetoptions["lto"] is False
    monkeypatch.setenv("NUMBA_LTO_BACKEND", "nvjitlink")
    failure(f_cu, kind=numba_lto.ToolchainError)


def test_nvjitlink_is_kept_under_a_newer_driver(monkeypatch):
    monkeypatch.setattr(libraries, "driver_version", lambda: libraries.Version(99, 0))
    assert libraries.backend().library


def test_a_driver_of_an_older_major_version_is_explained(device, f_cu, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("CUDA_ERROR_INVALID_IMAGE")

    monkeypatch.setattr(libraries, "driver_version", lambda: libraries.Version(11, 8))
    device.create_module_image = refuse
    with pytest.raises(numba_lto.VersionMismatchError, match=r"driver supports CUDA 11\.8"):
        calls_f(f_cu).compile("void(f4[::1])")
