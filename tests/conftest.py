import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from numba import cuda
from numba.cuda.cudadrv import devices, driver
from support import F_SOURCE

import numba_lto
from numba_lto import settings
from numba_lto.kernels import decorated
from numba_lto.toolkit import libraries
from test_binary_generation import nvcc
from test_binary_generation.generate import Binaries

numba_lto.enable()  # with NumPy 2.5, some of numba-cuda's modules cannot be imported otherwise
HAS_GPU = cuda.is_available()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


def pytest_addoption(parser):
    parser.addoption(
        "--varied-inputs", type=int, default=4, help="how many seeded binary inputs to build"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("there is no GPU")
    if item.get_closest_marker("nvcc") and nvcc.find() is None:
        pytest.skip("there is no nvcc as old as nvJitLink")


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    for variable in (*settings.VARIABLES, settings.SWITCH):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "2")
    monkeypatch.chdir(tmp_path)
    numba_lto.enable()
    # A test must not count the sources and the skipped compiles of those before it.
    decorated.expected.clear()
    for host in "numba_cuda", "mlir":
        if rules := sys.modules.get(f"numba_lto.host.{host}.proof_rules"):
            rules.HISTORY._pending.clear()


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    """For sm_90, which is also what the gpu tests need."""
    if nvcc.find() is None:
        pytest.skip("there is no nvcc as old as nvJitLink")
    root = tmp_path_factory.getbasetemp()
    return Binaries((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "binaries")


@pytest.fixture(scope="session")
def skewed(tmp_path_factory):
    """nvJitLink and libNVVM 13.0, and the runtime of 13.5."""
    if libraries.nvrtc_version().major != 13 or sys.platform != "linux":
        pytest.skip("it needs cuda-bindings 13 on Linux")
    folder = tmp_path_factory.mktemp("skewed")
    wheels = ["nvidia-nvjitlink==13.0.88", "nvidia-nvvm==13.0.88", "nvidia-cuda-runtime==13.5.76"]
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--retries=0", "-t", folder]
    if subprocess.run([*command, *wheels], capture_output=True).returncode:
        pytest.skip("the mismatched wheels cannot be downloaded")
    return folder


@pytest.fixture
def f_cu(tmp_path):
    path = tmp_path / "project" / "f.cu"
    path.parent.mkdir()
    path.write_text(F_SOURCE)
    return path


@pytest.fixture
def runs():
    """Returns the tool runs made since the last call."""
    last = numba_lto.stats()

    def since():
        nonlocal last
        before, last = last, numba_lto.stats()
        return {
            stage: last[stage] - before[stage] for stage in last if last[stage] != before[stage]
        }

    return since


@pytest.fixture
def nrt(monkeypatch):
    monkeypatch.setattr(cuda.config, "CUDA_ENABLE_NRT", True)


class Module(driver.CudaPythonModule):
    def get_function(self, name):
        assert name.encode() in self.object_code.code
        return SimpleNamespace(module=self)


@pytest.fixture
def device(monkeypatch):
    """Stands in for the GPU and for loading a module. All the compilers are real."""
    context = SimpleNamespace(device=SimpleNamespace(id=0, compute_capability=(9, 0)), modules=[])

    def load(image, setup=None, teardown=None):
        code = SimpleNamespace(handle=None, code=image.code)
        context.modules.append(Module(context, code, None, setup, teardown))
        return context.modules[-1]

    context.create_module_image = load
    monkeypatch.setattr(devices, "get_context", lambda devnum=None: context)
    monkeypatch.setattr(cuda.api, "current_context", lambda devnum=None: context)
    return context
