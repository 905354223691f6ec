"""An unchanged program gets the same keys, and repeats no work."""

import os
import tempfile
import warnings

import pytest
from numba import cuda
from support import F_SOURCE, build, calls_f, finish, forget, start_python, with_preamble


@pytest.mark.slow
def test_under_any_hash_seed():
    code = with_preamble("""
        import hashlib
        def kernel(a):
            for j in range(3):
                a[j] += -a[4] if a[j] > 1 else (a[5] if a[j] < -1 else 0)
        from numba_lto.kernels import routes
        from numba_lto.host import hosts
        from numba_lto.binaries.model import Arch
        kernel, floats = cuda.jit(kernel), cuda.types.float32[::1]
        host = hosts.of(kernel)
        built = routes.provide(host, kernel, (floats,), Arch(90), is_launch=False)
        print(hashlib.sha256(repr(built.request.ir.modules).encode()).hexdigest())
    """)
    started = [start_python(code, PYTHONHASHSEED=s, NUMBA_LTO_CACHE="off") for s in "123"]
    assert len(set(map(finish, started))) == 1


@pytest.mark.parametrize("suffix", [".cu", ".ltoir"])
def test_under_any_temporary_name(suffix, runs):
    data = F_SOURCE.encode()
    if suffix == ".ltoir":
        data, _ = cuda.compile(
            lambda x: x, "f4(f4)", cc=(9, 0), output="ltoir", abi_info={"abi_name": "f"}
        )
    f = cuda.declare_device("f", "f4(f4)", abi="c" if suffix == ".ltoir" else "numba")

    def kernel(a):
        a[0] = f(a[1])

    for _ in range(2):
        with tempfile.NamedTemporaryFile(suffix=suffix, buffering=0) as file:
            file.write(data)
            runs()
            build(cuda.jit(link=[file.name])(kernel))
    assert runs() == {}


def test_but_line_tables_name_the_temporary_file_that_was_given():
    for _ in range(2):
        with tempfile.NamedTemporaryFile(suffix=".cu", buffering=0) as file:
            file.write(F_SOURCE.encode())
            cubin = build(calls_f(file.name, lineinfo=True, lto=False)).cubin
        assert os.path.basename(file.name).encode() in cubin


def test_a_link_that_is_known_to_fail_is_not_repeated(f_cu, runs):
    for _ in range(2):
        forget(), runs()
        with warnings.catch_warnings(action="ignore"):
            build(calls_f(f_cu, debug=True, opt=False, lto=True))
    assert runs() == {}
