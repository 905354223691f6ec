import pickle

import pytest
from cuda.bindings.nvjitlink import nvJitLinkError
from cuda.core._utils.cuda_utils import NVRTCError
from numba import cuda
from numba.cuda.cudadrv import driver
from support import F_SOURCE, KERNEL_SOURCE, link, multiplies_by

import numba_lto
from test_binary_generation.generate import KINDS

CLASSES = {
    "f.cu": cuda.CUSource,
    "f.ptx": cuda.PTXSource,
    "f.cubin": cuda.Cubin,
    "f.fatbin": cuda.Fatbin,
    "f.o": cuda.Object,
    "f.a": cuda.Archive,
    "f.ltoir": cuda.LTOIR,
}


def test_it_takes_stocks_place():
    assert driver._Linker is numba_lto.Linker
    assert numba_lto.Linker.__base__.__module__ == driver.__name__


@pytest.mark.parametrize("name", KINDS)
def test_paths(binaries, name):
    assert multiplies_by(link(binaries[name]), 111)
    assert link(str(binaries[name])) == link(binaries[name])


@pytest.mark.parametrize("name", CLASSES)
def test_linkable_code(binaries, name):
    assert multiplies_by(link(CLASSES[name](binaries[name].read_bytes())), 111)


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [
        *[("f.o", "f.obj"), ("f.a", "f.lib"), ("f.cu", "F.CU"), ("f.cubin", "ƒ ünï.CuBin")],
        *[("f.ltoir", "f.o"), ("f.o", "f.fatbin"), ("f.ptx", "f.cubin"), ("f.cubin", "f.ptx")],
        ("f.ptx", "f.cu"),
    ],
)
def test_content_decides_the_kind(binaries, tmp_path, name, saved_as):
    (tmp_path / saved_as).write_bytes(binaries[name].read_bytes())
    assert multiplies_by(link(saved_as), 111)


def test_flags_logs_and_ptx(f_cu):
    assert link(f_cu, additional_flags=["-O0"]) != link(f_cu)
    linker = numba_lto.Linker(cc=(8, 0), lto=True, additional_flags=["-ptx"])
    with pytest.raises(ValueError, match="Not Initialized"):
        _ = linker.info_log
    linker.add_cu(KERNEL_SOURCE, "k.cu")
    linker.add_cu_file(f_cu)
    assert b".target sm_80" in linker.get_linked_ptx()
    linker.complete()
    assert "registers" in linker.info_log


def test_ignore_nonlto(binaries):
    linker = numba_lto.Linker(cc=(9, 0), lto=True)
    linker.add_cu(KERNEL_SOURCE)
    with pytest.warns(UserWarning, match="not optimizable"):
        linker.add_file_guess_ext(binaries["f.o"], ignore_nonlto=True)
    linker.add_file_guess_ext(binaries["lto.o"], ignore_nonlto=True)
    assert b"0f42DE0000" in linker.get_linked_ptx()


@pytest.mark.parametrize(
    ("given", "stock_type", "text"),
    [
        ("gone.a", driver.LinkerError, "gone.a not found"),
        ("gone.cu", FileNotFoundError, "gone.cu not found"),
        ("k.cuh", RuntimeError, "Don't know how to link file with extension .cuh"),
        ("data", RuntimeError, "Don't know how to link file with no extension"),
        (F_SOURCE.encode(), TypeError, "Expected path to file or a LinkableCode"),
        (cuda.Cubin(7, "seven"), TypeError, "seven must hold text or bytes"),
        (cuda.CUSource("oops", "bad.cu"), NVRTCError, 'in the compilation of "bad.cu"'),
        (cuda.PTXSource(".version 8.0\noops", "bad.ptx"), nvJitLinkError, "refused bad.ptx"),
    ],
)
def test_errors_are_ours_and_also_stocks(given, stock_type, text):
    with pytest.raises(stock_type, match=text) as caught:
        link(given)
    assert isinstance(caught.value, numba_lto.Error)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_lineinfo_reaches_the_link(binaries):
    assert b".nv_debug_line_sass" not in link(binaries["f.ptx"])
    linker = numba_lto.Linker(cc=(9, 0), lineinfo=True)
    linker.add_ptx(cuda.compile_ptx(lambda: None, "void()", cc=(9, 0))[0])
    assert b".nv_debug_line_sass" in linker.complete().code
