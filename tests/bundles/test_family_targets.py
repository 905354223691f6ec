"""A family target such as sm_100f never gets code that runs on only one of its GPUs."""

import pytest
from support import (
    F_SOURCE,
    QUICK_NVCC,
    SIGNATURE,
    build,
    calls_f,
    command,
    multiplies_by,
    python,
    source,
)

import numba_lto
from test_binary_generation import nvcc

BY_TARGET = source(
    "K", prefix="#ifdef __CUDA_ARCH_SPECIFIC__\n#define K 3\n#else\n#define K 5\n#endif\n"
)
APP = f"""
from numba import cuda
f = cuda.declare_device("f", "float32(float32)", link=cuda.CUSource({BY_TARGET!r}))
@cuda.jit
def kernel(a):
    a[0] = f(a[1])
"""


@pytest.mark.slow
def test_a_bundle_for_the_gpu_does_not_serve_its_family(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command("build", "app", "--signature", SIGNATURE, "--arch", "sm_100", "-j", 1, "-o", "b")
    code = f"""
        import app, numba_lto
        for arch in "sm_100", "sm_100f":
            with open(arch, "wb") as file:
                file.write(numba_lto.build(app.kernel, {SIGNATURE!r}, arch).cubin)
            print(numba_lto.stats()["link"])
    """
    assert python(code, NUMBA_LTO_BUNDLES="b", NUMBA_LTO_CACHE="off").split() == ["0", "1"]
    assert multiplies_by((tmp_path / "sm_100").read_bytes(), 3)
    assert multiplies_by((tmp_path / "sm_100f").read_bytes(), 5)


@pytest.mark.nvcc
@pytest.mark.parametrize("code", ["sm", "compute", "lto"])
def test_an_input_for_the_gpu_does_not_link_for_its_family(code, tmp_path):
    (tmp_path / "f.cu").write_text(F_SOURCE)
    target = f"arch=compute_100a,code={code}_100a"
    nvcc.run("f.cu", "-fatbin", "-rdc=true", "-gencode", target, *QUICK_NVCC, "-o", "f.fatbin")
    assert multiplies_by(build(calls_f("f.fatbin"), arch="sm_100").cubin, 111)
    with pytest.raises(numba_lto.InputError, match=r"no code for sm_100f. It has sm_100a.*100f`"):
        build(calls_f("f.fatbin"), arch="sm_100f")


def test_the_second_host_builds_for_the_family_or_refuses():
    mlir = pytest.importorskip("numba_cuda_mlir.cuda")
    f = mlir.declare_device("f", "float32(float32)", link=mlir.CUSource(BY_TARGET))

    def kernel(a):
        a[0] = f(a[1])

    family = build(mlir.jit(kernel), arch="sm_100f").cubin
    assert multiplies_by(family, 5) and b"sm_100a" not in family
    with pytest.raises(numba_lto.SettingError, match="whole family sm_100f"):
        build(mlir.jit(chip="sm_100a")(kernel), arch="sm_100f")
