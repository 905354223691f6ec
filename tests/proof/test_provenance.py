"""What a program changes in a host is foreign, and what the host changes itself is not."""

import json
import subprocess
import sys

import pytest
from support import ROOT, python, with_preamble

pytestmark = pytest.mark.slow

HOSTS = ["numba", "numba_cuda_mlir"]
KEY = """
import importlib, sys, numba_lto
numba_lto.enable()
cuda = importlib.import_module(sys.argv[1] + ".cuda")
from numba_lto.host import hosts
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.values import Unprovable
kernel = cuda.jit(lambda a: a.types + 1)
host = hosts.of(kernel)
RULES = sys.modules[type(host).__module__].RULES
def key(*argtypes):
    try:
        return Fingerprint(RULES, kernel, argtypes).summary[0]
    except Unprovable as why:
        return str(why)
def build(function):
    numba_lto.build(cuda.jit(function), "void(float32[::1])", "sm_90")
plain = key()
"""


def with_key(code, host="numba", **environment):
    return python(KEY + code, host, NUMBA_LTO_WORKERS="0", **environment)


@pytest.mark.parametrize("host", HOSTS)
def test_no_change_to_what_the_front_end_touches_is_a_hit(host):
    pytest.importorskip(host)
    command = [sys.executable, ROOT / "tests" / "traced_changes.py", host, "25", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert set(report["found"]) == {"attribute", "code", "function", "setting", "table"}
    assert report["outcomes"]["missed"] + report["outcomes"]["fell back"] > 80


@pytest.mark.parametrize("host", HOSTS)
def test_the_key_is_the_same_whatever_the_host_has_done(host):
    pytest.importorskip(host)
    code = """
import numpy as np
lazy = cuda.jit((lambda: cuda.fp16.hsin) if sys.argv[1] == "numba" else lambda: cuda.print.print)
before = Fingerprint(RULES, lazy).key_parts
def ufuncs(a):
    np.sin(a, a)
    a[0] = np.cos(a[1])
cuda.declare_device("f", "float32(float32)")
host.warm_up()
build(ufuncs)
assert Fingerprint(RULES, lazy).key_parts == before
keys = [key()]
numba_lto.disable()
cuda.to_device = lambda array: array
keys.append(key())
numba_lto.enable()
if sys.argv[1] == "numba":
    import numba
    numba.vectorize(["float32(float32)"])(lambda x: x)
    numba.njit(lambda: np.ones(2).sum())()
else:
    sys.modules['numba_cuda_mlir.tools'].get_gpu_compute_capability = lambda _: (9, 0)
    from numba_cuda_mlir.runtime import cmath_intrinsics, round_intrinsics
    keys.append(key())
    cmath_intrinsics.get_cmath_intrinsics_module(), round_intrinsics.get_round_intrinsics_module()
print({*keys, key()} - {plain})
"""
    assert with_key(code, host) == "set()"


def test_every_setting_but_the_harmless_ones_is_in_the_key():
    code = """
import os
os.environ |= {"NUMBA_NUM_THREADS": str(cuda.config.NUMBA_NUM_THREADS), "NUMBA_LTO_LOG": "info"}
cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
keys = [key()]
cuda.config.BOUNDSCHECK = 0  # which overrides a kernel's option, as None does not
keys.append(key())
cuda.config.OF_A_LATER_RELEASE = 1
keys.append(key())
cuda.config.FULL_TRACEBACKS = 1  # which makes a check of bounds print
keys.append(key())
from unittest import mock
with mock.patch("sys.flags", mock.Mock(optimize=1)):
    keys.append(key())
os.environ["NUMBA_OF_A_LATER_RELEASE"] = "1"
print(keys[0] == plain, len({*keys, key()}))
"""
    assert with_key(code) == "True 6"


@pytest.mark.parametrize("host", HOSTS)
def test_a_setting_that_asks_for_output_gets_it_from_a_cached_kernel(host, tmp_path):
    pytest.importorskip(host)
    code = """
import contextlib, io, os
def output(**variables):
    os.environ.update(variables)
    with contextlib.redirect_stdout(io.StringIO()) as text:
        build(lambda a: None)
    for name in variables:
        del os.environ[name]
    return bool(text.getvalue())
asked = [{f"NUMBA_DEBUG_PRINT_{when}": "all"} for when in ("AFTER", "BEFORE", "WRAP")]
print(*(output(**variables) for variables in [{}, *asked, *asked]))
if sys.argv[1] == "numba_cuda_mlir":
    for _ in range(2):
        output(NUMBA_CUDA_MLIR_DUMP_NVVM="dump")
        os.remove("dump")
"""
    assert with_key(code, host) == "False" + " True" * 6


def test_libdevice_and_what_is_loaded_on_demand_are_in_the_key_for_mlir(tmp_path):
    pytest.importorskip("numba_cuda_mlir")
    code = """
from numba_cuda_mlir import types
from numba_cuda_mlir.numba_cuda.cudadrv import libs
from numba_lto.kernels import source_tier
for identity in "one", "one", "another":
    source_tier.libdevice_identity = lambda path: identity
    build(lambda a: None)
keys = [key()]
types.bfloat16_raw_type = types.float32
keys.append(key())
libs.get_libdevice = lambda: "another.bc"
print(numba_lto.stats()["frontend"], keys[0] == plain, len({*keys, key()}))
"""
    assert with_key(code, "numba_cuda_mlir") == "2 True 3"


def test_a_type_is_keyed_by_all_that_it_holds():
    code = """
from numba.cuda import types
from numba.cuda.typeconv.rules import default_type_manager as conversions
keys = [key(handle := types.Opaque("handle"))]
handle.size = 8
keys.append(key(handle))
conversions.set_unsafe_convert(handle, types.float32)
keys.append(key(handle))
conversions.set_safe_convert(handle, types.float32)
keys.append(key(handle))
print(len(set(keys)), all(each.isalnum() for each in keys))
"""
    assert with_key(code) == "4 True"


def test_what_a_proxy_or_another_thread_changes_is_foreign(tmp_path):
    """A module's import is the host's own doing, but not all that happens during it."""
    code = """
import math, threading
from numba.cuda import cgutils, extending
class Proxy:
    def __eq__(self, other): return True
stock, cgutils.is_null = cgutils.is_null, Proxy()
keys = [key()]
cgutils.is_null = stock
class Meanwhile:
    def find_spec(self, name, *_):
        if name == "numba.cuda.np.npyimpl":
            thread = threading.Thread(target=extending.overload(math.tan), args=[lambda x: None])
            thread.start(), thread.join()
sys.meta_path.insert(0, Meanwhile())
import numba.cuda.cudaimpl
print(keys != [plain], {foreign.operation for foreign in RULES.registrations()})
"""
    assert with_key(code) == "True {'tan'}"


def test_what_the_host_imports_from_an_optional_package_is_its_own(tmp_path):
    (tmp_path / "colorama.py").write_text("""
import sys, unittest.mock
__version__, Fore, Style = "0.4.6", unittest.mock.Mock(), unittest.mock.Mock()
def init(): sys.stdout.flush()
reinit = deinit = init
""")
    code = "print(cuda.core.errors.deinit.__module__, dict(RULES.replacements()), plain.isalnum())"
    assert with_key(code) == "colorama {} True"


def test_a_replacement_that_a_module_has_copied_outlasts_its_undoing():
    code = """
from numba.cuda.core import imputils
stock = imputils.impl_ret_untracked
imputils.impl_ret_untracked = lambda context, builder, kind, value: value
keys = [key()]
import numba.cuda.cpython.numbers
keys.append(key())
imputils.impl_ret_untracked = stock
print(keys[0] == keys[1], key() != plain)
"""
    assert with_key(code) == "True True"


def test_taking_an_entry_from_a_context_is_noticed_without_an_earlier_proof():
    code = """
import math
from numba.cuda.descriptor import cuda_target
cuda_target.target_context.refresh()
del cuda_target.target_context._defns[math.sin]
print(key())
"""
    assert "the removal of an entry" in with_key(code)


def test_a_host_that_was_imported_first_is_not_trusted():
    code = """
        import logging, sys
        finder = next(f for f in sys.meta_path if type(f).__module__ == "numba_lto._startup")
        sys.meta_path.remove(finder)
        import numba
        sys.meta_path.insert(0, finder)
        logging.basicConfig(stream=sys.stdout, level="INFO")
    """
    program = with_preamble("build(cuda.jit(lambda a: None))")
    assert "Import numba_lto first" in python(f"{code}\n        exec({program!r})")


def test_a_collection_may_change_a_table_while_it_is_read():
    text = """
import gc
from numba.cuda.descriptor import cuda_target
build(cuda.jit(lambda a: None))
table = cuda_target.target_context._defns
subjects = [object() for _ in range(5000)]
for subject in subjects:
    table[subject]
def finalize(phase, details):
    frame = sys._getframe(1)
    if subjects and frame.f_code.co_filename.endswith("registries.py"):
        del table[subjects.pop()]
gc.callbacks.append(finalize)
gc.set_threshold(500)
print(build(cuda.jit(lambda a: a.fill(1))).cubin[1:4].decode(), len(subjects) < 5000)
"""
    assert python(with_preamble(text)).split() == ["ELF", "True"]
