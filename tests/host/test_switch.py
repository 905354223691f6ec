import gc
import sys

import pytest
from numba import config, cuda
from numba.cuda.cudadrv import driver
from numba.cuda.memory_management import nrt
from support import finish, python, start_python

import numba_lto
from numba_lto import settings
from numba_lto.host.numba_cuda import hooks
from numba_lto.host.patching import When, places
from numba_lto.process import tuning

pytestmark = pytest.mark.slow
ON = {settings.SWITCH: "1"}


def is_hooked():
    return driver._Linker is numba_lto.Linker


def test_starting_python_imports_nothing_heavy():
    code = "import sys; print(*sorted(m for m in sys.modules if m.startswith(('num', 'cuda.'))))"
    assert python(code, **ON) == "numba_lto numba_lto._startup"


def test_the_variable_alone_is_enough_even_with_warnings_as_errors():
    output = python(
        """
        import warnings
        warnings.simplefilter("error")
        import numba, numpy
        print(numba.config.CUDA_ENABLE_PYNVJITLINK)
        had_row_stack = hasattr(numpy, "row_stack")
        from numba import cuda
        print(cuda.cudadrv.driver._Linker.__module__)
        def kernel(a):
            a[0] = 1
        print(".entry" in cuda.compile_ptx(kernel, "void(int32[::1])", cc=(9, 0))[0])
        print(hasattr(numpy, "row_stack") == had_row_stack)
        """,
        NUMBA_CUDA_ENABLE_MINOR_VERSION_COMPATIBILITY="1",
        **ON,
    )
    assert output.split() == ["True", "numba_lto.host.numba_cuda.linker", "True", "True"]


def test_the_flag_alone_is_enough_and_until_then_all_is_stock():
    output = python("""
        import sys, numba
        from numba.cuda import jit, cudadrv
        def report():
            kernel = jit(lto=False)(lambda: None)
            print(cudadrv.driver._Linker.__module__, kernel.targetoptions["lto"])
        report()
        print("numba_lto.pipeline" in sys.modules)
        numba.config.CUDA_ENABLE_PYNVJITLINK = True
        report()
    """)
    assert output.splitlines() == [
        "numba.cuda.cudadrv.driver True",
        "False",
        "numba_lto.host.numba_cuda.linker False",
    ]


def test_build_works_while_off_and_leaves_it_off():
    output = python("""
        import numba_lto
        from numba import cuda
        halve = cuda.jit(device=True)(lambda x: x / 2)
        @cuda.jit
        def kernel(a):
            a[0] = halve(a[1])
        print(numba_lto.build(kernel, "void(f4[::1])", "sm_80").cubin[:4], numba_lto.is_enabled())
        print(halve.signatures, cuda.dispatcher.get_current_device is cuda.get_current_device)
    """)
    assert output.splitlines() == ["b'\\x7fELF' False", "[] True"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1", True), ("TRUE", True), ("Yes", True), (" on ", True), ("0", False), ("Off", False)],
)
def test_spellings(monkeypatch, text, expected):
    (numba_lto.disable if expected else numba_lto.enable)()
    monkeypatch.setenv(settings.SWITCH, text)
    assert numba_lto.is_enabled() is expected
    assert config.CUDA_ENABLE_PYNVJITLINK is expected


def test_empty_is_unset_and_nonsense_warns(monkeypatch):
    monkeypatch.setenv(settings.SWITCH, "")
    assert numba_lto.is_enabled()
    numba_lto.disable()
    monkeypatch.setenv(settings.SWITCH, "maybe")
    with pytest.warns(RuntimeWarning, match="PYNVJITLINK='maybe' is ignored"):
        assert not numba_lto.is_enabled()


def test_disable_restores_numba_cuda():
    assert is_hooked() and nrt._Linker is numba_lto.Linker
    numba_lto.disable()
    assert not is_hooked() and not config.CUDA_ENABLE_PYNVJITLINK
    for row in [*hooks.HOOKS[When.FRONT_END], *hooks.HOOKS[When.ON]]:
        for place in places(row):
            found = getattr(*hooks.PATCHES.locate(place), None)
            found = getattr(found, "fget", found)
            assert "numba_lto" not in getattr(getattr(found, "__code__", None), "co_filename", "")
    config.CUDA_ENABLE_PYNVJITLINK = True
    cuda.jit(lambda: None)
    assert is_hooked()


def test_a_hook_that_another_library_has_wrapped_stops_too():
    code = """
        import functools, numba_lto
        from numba import cuda
        from numba.cuda.dispatcher import CUDADispatcher
        hook = CUDADispatcher.enable_caching
        CUDADispatcher.enable_caching = functools.wraps(hook)(lambda self: hook(self))
        from numba_lto.host import switch as module
        for turn in numba_lto.enable, numba_lto.disable:
            turn()
            print(type(cuda.jit(cache=True)(module.why_off)._cache).__name__)
    """
    assert python(code, PYTHONDONTWRITEBYTECODE="1", NUMBA_CACHE_DIR="n", **ON).split() == [
        "CacheRequested",
        "CUDACache",
    ]


def test_settings_come_from_an_environment_that_was_replaced(monkeypatch):
    monkeypatch.setattr("os.environ", {"NUMBA_LTO_WORKERS": "7"})
    assert settings.current().workers == 7


def test_tuning_that_overlaps_is_undone_by_the_last_to_end():
    before = gc.get_threshold(), sys.getswitchinterval()
    first, second = (tuning.interpreter(is_loading=is_loading) for is_loading in (True, False))
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert gc.get_threshold()[0] > before[0][0]
    second.__exit__(None, None, None)
    assert (gc.get_threshold(), sys.getswitchinterval()) == before


def test_the_flag_survives_a_reload_of_numbas_config(monkeypatch):
    monkeypatch.setenv("NUMBA_SOMETHING", "1")
    config.reload_config()
    assert numba_lto.is_enabled()


def test_the_simulator_is_left_alone():
    code = """
        import warnings, numpy, numba_lto
        from numba import cuda
        warnings.simplefilter("error")
        @cuda.jit
        def kernel(a):
            a[0] = 7
        a = numpy.zeros(1)
        kernel[1, 1](a)
        print(a[0], numba_lto.is_enabled())
    """
    assert python(code, NUMBA_ENABLE_CUDASIM="1", **ON) == "7.0 False"


@pytest.mark.parametrize(
    ("sabotage", "said"),
    [
        ("numba_cuda.__version__ = '0.31.0'", "numba-cuda 0.31.0 is not supported"),
        ("del cuda.dispatcher.CUDADispatcher.compile_device", "compile_device in numba-cuda"),
    ],
)
def test_a_numba_cuda_that_does_not_fit_is_named_once(sabotage, said):
    code = f"""
        import sys, warnings, numba_cuda
        finder = next(f for f in sys.meta_path if type(f).__module__ == "numba_lto._startup")
        sys.meta_path.remove(finder)
        from numba import cuda
        {sabotage}
        import numba_lto
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            numba_lto.enable()
            cuda.jit(lambda: None)
            print(numba_lto.is_enabled(), cuda.cudadrv.driver._Linker.__module__, len(caught))
        print(caught[0].message)
    """
    first, message = finish(start_python(code)).splitlines()
    assert first == "False numba.cuda.cudadrv.driver 1"
    assert said in message


@pytest.mark.parametrize(
    ("name", "text"),
    [("WORKERS", "-1"), ("TIMEOUT", "nan"), ("CACHE", "sometimes"), ("CACHE_SIZE", "big")],
)
def test_a_bad_setting_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"NUMBA_LTO_{name}", text)
    with pytest.raises(
        numba_lto.SettingError, match=f"NUMBA_LTO_{name}='{text}' is not valid: use"
    ):
        settings.current()


def test_sizes():
    texts = ["512", "1.5k", "2MB", "2 MiB", "1G"]
    assert list(map(settings.parse_size, texts)) == [512, 1536, 2_000_000, 2 << 20, 1 << 30]
