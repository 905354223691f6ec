"""The link drops the toolkit's unused variables, and keeps all of the user's."""

import numpy as np
import pytest
from cuda.bindings import driver
from numba import cuda
from support import F_SOURCE, build, calls_f, cubin

from numba_lto.toolkit import unused_variables

TABLES = "#include <curand_kernel.h>\n"
VARIABLES = """
__device__ int unused_plain;
__constant__ float unused_constant[4];
__managed__ int unused_managed;
static __device__ int unused_static;
inline __device__ int unused_inline = 2;
namespace cub { inline __device__ int in_their_namespace; }
template <class T> __device__ T of_any_type;
template __device__ int of_any_type<int>;
#define PASTE(a, b) a##b
__device__ int PASTE(pas, ted);
extern "C" __global__ void other(int* p) { static int calls; *p = calls++; }
"""


@pytest.mark.filterwarnings("ignore:NVRTC log")
def test_only_the_toolkit_s_variables_are_dropped(f_cu):
    f_cu.with_name("variables.cuh").write_text(VARIABLES)
    f_cu.write_text(TABLES + '#include "variables.cuh"\n' + F_SOURCE)
    whole, pruned = cubin(f_cu, link_options=["-variables-used=*"]), cubin(f_cu)
    assert len(pruned) < 20_000 < 200_000 < len(whole)
    names = ["unused_plain", "unused_constant", "unused_managed", "unused_static", "unused_inline"]
    for name in *names, "in_their_namespace", "of_any_type", "pasted", "calls":
        assert name.encode() in whole and name.encode() in pruned, name


def test_a_variable_of_the_user_may_have_the_name_of_a_table(f_cu):
    text = "#include <cuda/std/limits>\ninline __device__ int precalc_xorwow_matrix;\n"
    f_cu.write_text(text + F_SOURCE)
    pruned = cubin(f_cu)
    assert b"precalc_xorwow_matrix" in pruned and b"numeric_limits" not in pruned


def test_a_kernel_that_links_nothing_is_not_searched_for_variables(monkeypatch, f_cu):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    unused_variables._variables.cache_clear()
    build(cuda.jit(lambda a: None))
    assert unused_variables._variables.cache_info().misses == 0
    cubin(f_cu)
    assert unused_variables._variables.cache_info().misses == 2


@pytest.mark.gpu
@pytest.mark.parametrize("space", ["__device__", "__constant__"])
def test_a_variable_that_only_the_host_writes_is_set_by_name(space):
    def setup(module):
        status, address, size = driver.cuLibraryGetGlobal(module.handle, b"scale_factor")
        assert status == 0
        value = np.array([7], np.float32)
        assert driver.cuMemcpyHtoD(address, value.ctypes.data, size)[0] == 0

    text = f"{TABLES}{space} float scale_factor = 1;\n" + F_SOURCE.replace("111.f", "scale_factor")
    array = cuda.to_device(np.array([0, 3], np.float32))
    calls_f(cuda.CUSource(text, setup_callback=setup), lto=True)[1, 1](array)
    assert array.copy_to_host()[0] == 21
