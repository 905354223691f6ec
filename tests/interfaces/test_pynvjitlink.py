import pytest
from numba import cuda
from numba.cuda.cudadrv.driver import LinkerError
from support import F_SOURCE, KERNEL_SOURCE, multiplies_by, python

import numba_lto
from numba_lto.pynvjitlink import (
    NvJitLinker,
    NvJitLinkError,
    _nvjitlinklib,
    nvjitlink_version,
    patch,
)
from numba_lto.pynvjitlink.api import InputType
from numba_lto.toolkit import libraries

ARCH = "-arch=sm_90"


def compiled_kernel(lto):
    return cuda.cudadrv.nvrtc.compile(KERNEL_SOURCE, "k.cu", (9, 0), ltoir=lto)[0].code


@pytest.fixture
def caller():
    return b""".version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b32 status) f(.param .b64 r, .param .b32 x);
.visible .entry k(.param .b64 a) {
  .reg .b64 %a; .reg .b32 %x;
  ld.param.b64 %a, [a]; ld.b32 %x, [%a];
  { .param .b64 r; .param .b32 x; .param .b32 status;
    st.param.b64 [r], %a; st.param.b32 [x], %x; call (status), f, (r, x); }
  ret;
}"""


def test_the_api_imports_without_numba():
    code = """
        import sys, numba_lto.pynvjitlink as api
        print(api.nvjitlink_version(), "numba" in sys.modules)
    """
    assert python(code) == f"{nvjitlink_version()} False"
    assert nvjitlink_version() == libraries.nvjitlink_version()


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *[("cubin", "f.cubin"), ("ptx", "f.ptx"), ("fatbin", "f.fatbin"), ("object", "f.o")],
        *[("library", "f.a"), ("ltoir", "f.ltoir"), ("file", "f.o")],
    ],
)
def test_each_method(binaries, caller, method, name):
    linker = NvJitLinker(ARCH, *(["-lto"] if method == "ltoir" else []))
    assert linker.handle and linker.info_log is None
    linker.add_ptx(caller)
    getattr(linker, f"add_{method}")(
        binaries[name] if method == "file" else binaries[name].read_bytes()
    )
    assert multiplies_by(linker.get_linked_cubin(), 111)
    assert linker.info_log == "" or method == "ltoir"
    with pytest.raises(NvJitLinkError, match="Cannot add data"):
        linker.add_ptx(caller)


def test_ptx_from_lto(binaries):
    linker = NvJitLinker(ARCH, "-lto", "-ptx")
    linker.add_ltoir(compiled_kernel(lto=True))
    linker.add_object(binaries["lto.o"].read_bytes())
    assert b"0f42DE0000" in linker.get_linked_ptx()


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ([], "MISSING_ARCH"),
        (["-arch=sm_XX"], "UNRECOGNIZED_OPTION"),
        ([ARCH, "-x"], "UNRECOGNIZED_OPTION"),
    ],
)
def test_bad_options(options, status):
    with pytest.raises(NvJitLinkError, match=f"NVJITLINK_ERROR_{status} error when calling"):
        NvJitLinker(*options)
    with pytest.raises(TypeError, match="Expecting only strings"):
        NvJitLinker(*options, 53)


def test_errors_come_from_the_call_that_causes_them(binaries, caller):
    linker = NvJitLinker(ARCH)
    for name in "sm_75.cubin", "f.fatbin":
        with pytest.raises(NvJitLinkError, match="NVJITLINK_ERROR_INVALID_INPUT error"):
            linker.add_cubin(binaries[name].read_bytes(), name)
    with pytest.raises(NvJitLinkError, match="NVJITLINK_ERROR_PTX_COMPILE error"):
        linker.add_ptx(caller[:-9])
    linker.add_ptx(caller, "caller.ptx")
    with pytest.raises(NvJitLinkError, match="when calling nvJitLinkComplete"):
        linker.get_linked_cubin()
    assert "Undefined reference to 'f' in 'caller.ptx'" in linker.error_log


def test_handles(binaries):
    handle = _nvjitlinklib.create(ARCH)
    _nvjitlinklib.add_data(handle, InputType.CUBIN.value, binaries["f.cubin"].read_bytes(), "f")
    with pytest.raises(RuntimeError, match="NVJITLINK_ERROR_INTERNAL error"):
        _nvjitlinklib.get_linked_cubin(handle)
    _nvjitlinklib.complete(handle)
    assert _nvjitlinklib.get_linked_cubin(handle).startswith(b"\x7fELF")
    assert _nvjitlinklib.get_info_log(handle) == _nvjitlinklib.get_error_log(handle) == ""
    _nvjitlinklib.destroy(handle)
    with pytest.raises(RuntimeError, match="not a live handle"):
        _nvjitlinklib.complete(handle)


def test_patch():
    numba_lto.disable()
    patch.patch_numba_linker(lto=True)
    assert numba_lto.is_enabled()
    linker = patch.new_patched_linker(max_registers=32, cc=(9, 0), lto=True)
    assert linker.options == [ARCH, "-maxrregcount=32", "-lto"]
    linker.add_cu(KERNEL_SOURCE, "k.cu")
    with pytest.raises(LinkerError):
        linker.complete()
    linker.add_file_guess_ext(patch.CUSource(F_SOURCE))
    assert multiplies_by(linker.complete(), 111)
    with pytest.raises(RuntimeError, match="requires CC"):
        patch.PatchedLinker()
    with pytest.raises(NvJitLinkError, match="NVJITLINK_ERROR_UNRECOGNIZED_OPTION error"):
        patch.PatchedLinker(cc=(0, 0))
    assert isinstance(numba_lto.pynvjitlink.__git_commit__, str)
