"""numba-lto doctor and inspect."""

import json
import re
import tomllib

from cuda.bindings import driver
from support import ROOT, command, python

from numba_lto.doctor import components
from numba_lto.toolkit import libraries


def test_doctor_on_a_sound_installation():
    report = json.loads(command("doctor", "--json").stdout)
    parts = {part["name"]: part for part in report["components"]}
    assert report["ok"] and report["trial"]
    assert parts["nvJitLink"]["path"] == libraries.find("nvJitLink").path
    assert parts["libNVVM"]["version"] == str(libraries.nvrtc_version())
    assert {part["origin"] for part in parts.values()} <= {"wheel", "conda", "system"}


def test_doctor_lists_a_gpu(monkeypatch):
    def attribute(which, device):
        return 0, 8 if which.name.endswith("MAJOR") else 6

    monkeypatch.setattr(libraries, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(driver, "cuInit", lambda flags: (0,))
    monkeypatch.setattr(driver, "cuDeviceGetCount", lambda: (0, 1))
    monkeypatch.setattr(driver, "cuDeviceGet", lambda index: (0, index))
    monkeypatch.setattr(driver, "cuDeviceGetName", lambda size, device: (0, b"A10\0  "))
    monkeypatch.setattr(driver, "cuDeviceGetAttribute", attribute)
    assert components.gpus() == [("A10", 86)]


def test_doctor_finds_a_newer_cudadevrt_and_shadowed_copies(skewed):
    library = skewed / "nvidia" / "cu13" / "lib"
    environment = {"PYTHONPATH": str(skewed), "LD_PRELOAD": str(library / "libnvJitLink.so.13")}
    output = command("doctor", status=1, **environment).stdout
    assert re.search(r"cudadevrt 13\.[1-9] is newer than nvJitLink 13\.0", output)
    assert 'Fix: pip install "nvidia-nvjitlink>=13.' in output
    assert f"shadows {libraries.find('nvJitLink').path}" in output


def test_doctor_explains_a_host_that_cannot_be_imported():
    code = """
        import sys
        from numba_lto.cli.main import main
        sys.modules["cuda.core"] = None
        assert main(["doctor"]) == 1
    """
    assert re.search(r'cannot be imported \(.*cuda.core.*"cuda-core<1.3"', python(code))


def test_no_extra_allows_a_cuda_core_that_refuses_pytorch_s_bindings():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert "cuda-core<1.3" in set(extras["cu12"]) & set(extras["cu13"])


def test_inspect(binaries):
    output = command("inspect", binaries["mixed.a"], "--arch", "sm_90").stdout
    for text in "kind: archive", "g.o, lto.o", "cubin for sm_90, CUDA 1", "in g.o: g", "links with":
        assert text in output
    files = [binaries["sm_75.o"], "gone.o", binaries["no_rdc.o"]]
    output = command("inspect", *files, "--arch", "sm_90", status=1).stdout
    for text in "no code for sm_90", "gone.o not found", "Rebuild it with -rdc=true":
        assert text in output
