import importlib

import machine
import pytest

PACKAGES = {"numba-cuda": "numba.cuda", "mlir": "numba_cuda_mlir.cuda"}


@pytest.fixture(autouse=True)
def quick(request, tmp_path_factory, monkeypatch):
    """Starts no worker after a rejection, and shares answers unless the test counts runs."""
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    is_counted = {"runs", "page"} & {*request.fixturenames}
    if not (is_counted or request.node.get_closest_marker("slow")):
        monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "headers"))


@pytest.fixture(params=PACKAGES)
def cuda(request, monkeypatch):
    module = pytest.importorskip(PACKAGES[request.param])
    if request.param == "mlir":
        pytest.importorskip("numba_cuda_mlir", minversion="0.5.4")
    # Without a GPU, a function with a signature would be compiled for another one first.
    monkeypatch.setenv("NUMBA_CUDA_DEFAULT_PTX_CC", "9.0")
    numba_of(module, "core.config").reload_config()
    return module


def numba_of(cuda, name):
    """Return a module of the host's copy of Numba."""
    return importlib.import_module(
        f"{cuda.__name__.replace('mlir.cuda', 'mlir.numba_cuda')}.{name}"
    )


@pytest.fixture
def refusal(cuda):
    """Returns the typing error of a kernel, which must show the user's line and nothing of ours."""

    def refusal(function, *arguments):
        with pytest.raises(numba_of(cuda, "core.errors").TypingError) as caught:
            machine.modules_of(cuda.jit(function), arguments or "void(float32[::1])")
        assert "__nl_" not in str(caught.value) and '.py", line' in str(caught.value)
        return caught.value

    return refusal


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def launch(request):
    """Runs one thread of a kernel, on the GPU or from its PTX."""
    return machine.launch if request.param == "cpu" else lambda kernel, *given: kernel[1, 1](*given)
