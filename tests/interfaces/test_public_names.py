"""Every public name imports first, and works or explains itself where numba_lto stays off."""

import pytest
from numba import cuda
from support import F_SOURCE, build, calls_f, multiplies_by, posix_only, python

import numba_lto
from numba_lto import settings
from numba_lto.host.numba_cuda import activation

ON = {settings.SWITCH: "1"}


@pytest.mark.slow
@posix_only
def test_any_name_can_be_the_first_import():
    code = """
        import importlib, os, sys, numba, numba_lto
        def first(module, name):
            if not (child := os.fork()):
                found = getattr(importlib.import_module(module), name)
                if "numba.cuda" in sys.modules:
                    from numba import cuda
                    cuda.jit(lambda: None)
                    assert cuda.cudadrv.driver._Linker is numba_lto.Linker
                os._exit(0)
            return os.waitpid(child, 0)[1]
        places = [("numba_lto", name) for name in numba_lto.__all__]
        places += [("numba_lto.pynvjitlink.patch", "PatchedLinker")]
        places += [("numba_lto.host.source", "Source")]  # as a pickle does
        places += [("numba_lto.host.transport", "_declare")]
        print([place for place in places if first(*place)])
    """
    assert python(code, **ON) == "[]"


@pytest.mark.slow
def test_under_the_simulator(f_cu):
    code = """
        import sys
        from numba_lto import *
        from numba_lto.pynvjitlink.patch import *
        from numba import cuda
        kernel = cuda.jit(lambda: None)
        enable(), disable(), patch_numba_linker(), stats()
        precompile([(kernel, "void()")]).wait()
        assert not is_enabled()
        assert Source(sys.argv[1]).data == Source.from_string(open(sys.argv[1]).read()).data
        for call in (
            lambda: Source(sys.argv[1], defines={"A": 1}).data,
            lambda: build(kernel, "void()", "sm_90"),
            lambda: Linker(cc=(9, 0)),
            lambda: new_patched_linker(cc=(9, 0)),
        ):
            try:
                call()
            except Error as error:
                print("Unset NUMBA_ENABLE_CUDASIM" in str(error))
    """
    assert python(code, f_cu, NUMBA_ENABLE_CUDASIM="1", **ON).split() == ["True"] * 4


def test_an_unsupported_numba_cuda_is_the_cause_that_is_given(monkeypatch):
    source = numba_lto.Source.from_string(F_SOURCE, defines={"A": 1})
    numba_lto.disable()
    with monkeypatch.context() as patch:
        patch.setattr("numba_cuda.__version__", "0.31.0")
        patch.setattr(activation.ACTIVATION, "_obstacle", activation.ACTIVATION.find_obstacle())
        for call in lambda: source.data, lambda: build(calls_f(source)):
            with pytest.raises(numba_lto.Error, match=r"0\.31\.0 is not.*pip install") as caught:
                call()
            assert settings.SWITCH not in str(caught.value)
    assert multiplies_by(build(calls_f(source)).cubin, 111)


@pytest.mark.parametrize("is_set", [False, True])
def test_the_advice_for_a_source_while_off(monkeypatch, is_set):
    source = numba_lto.Source.from_string(F_SOURCE, defines={"A": 1})
    monkeypatch.setenv(settings.SWITCH, "1" if is_set else "")
    numba_lto.disable()
    with pytest.raises(numba_lto.Error, match=r"all numba_lto\.enable\(\)") as caught:
        cuda.cudadrv.driver._Linker(cc=(9, 0)).add_file_guess_ext(source)
    assert (f"Set {settings.SWITCH}" in str(caught.value)) != is_set
    numba_lto.enable() if is_set else monkeypatch.setenv(settings.SWITCH, "1")
    assert source.data == F_SOURCE


@pytest.mark.slow
def test_the_advice_when_no_pth_file_was_read():
    code = """
        import sys
        sys.meta_path[:] = [f for f in sys.meta_path if "redirector" not in type(f).__module__]
        del sys.modules["_numba_cuda_redirector"]
        exec(sys.argv[1])
        import numba_lto
        from numba import cuda
        try:
            print(numba_lto.build(cuda.jit(lambda: None), "void()", "sm_90").cubin[1:4].decode())
        except numba_lto.ToolchainError as error:
            print(error)
    """
    assert "import _numba_cuda_redirector before numba" in python(code, "")
    assert python(code, "import _numba_cuda_redirector") == "ELF"
