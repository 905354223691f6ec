"""A warm cache refuses what a cold one refuses, and trusts only folders that it knows."""

import os
import shutil

import pytest
from numba import cuda
from support import QUICK_NVCC, build, cubin, multiplies_by, posix_only, source

import numba_lto
from numba_lto.cxx import manifest


@pytest.fixture(autouse=True)
def fresh_headers_are_stored(monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    monkeypatch.setattr(manifest, "_CLOCK_LAG_NS", 0)


@pytest.mark.parametrize("edited", ["f.cu", "kind.h", "unprovable.h"])
def test_a_type_that_changes_without_the_code_is_checked_again(tmp_path, edited):
    f = cuda.declare_device("f", "float32(float32)", abi="c")
    definition = 'extern "C" __device__ float f(Kind x) { return 2.f; }'

    def kernel(a):
        a[0] = f(a[1])

    def with_parameter(kind):
        alias = f"using Kind = {kind};\n"
        if edited == "unprovable.h":
            alias += "static_assert(sizeof(__DATE__));\n"
        (tmp_path / edited).write_text(alias)
        head = alias if edited == "f.cu" else f'#include "{edited}"\n'
        (tmp_path / "f.cu").write_text(head + definition)
        return build(cuda.jit(link=["f.cu"], lto=False)(kernel))

    with_parameter("float")
    with pytest.raises(numba_lto.PrototypeError):
        with_parameter("int")


@pytest.mark.nvcc
@posix_only
@pytest.mark.parametrize("way", ["an empty element", "a wrapper"])
def test_a_folder_that_nvcc_searches_unasked_is_the_users(tmp_path, f_cu, monkeypatch, way):
    if way == "an empty element":
        monkeypatch.setenv("CPATH", f"{tmp_path}/elsewhere:")
    else:
        wrapper = tmp_path / "bin" / "gcc"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("gcc")} -I{tmp_path} "$@"\n')
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    f_cu.write_text(source("K", prefix="#include <k.h>\n"))
    for factor in 3, 5:
        (tmp_path / "k.h").write_text(f"#define K {factor}")
        linked = numba_lto.Source(f_cu, options=QUICK_NVCC, compiler="nvcc")
        assert multiplies_by(cubin(linked), factor)
