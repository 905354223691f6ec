"""A registered key stands only for what cannot be read."""

import sys
import types

import pytest
from numba import cuda
from support import build, multiplies_by, source

from numba_lto.host.numba_cuda.proof_rules import RULES
from numba_lto.proof import vouching
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.values import Unprovable

HEAD = """
import functools, os, time, numba_lto
from numba import cuda
from numba.cuda import extending, types
def scale(x): pass
def vouch(subject=scale, key=lambda _: "the same"): numba_lto.register_key(subject, key)
"""
TAIL = "\n@cuda.jit\ndef kernel(a): a[0] = scale(a[1])"


def overloaded(factor, before="", first="os.getcwd()"):
    return f"""{before}
@extending.overload(scale)
def _(x):
    {first}
    factor = types.float32({factor})
    return lambda x: x * factor
vouch()"""


EDITS = {
    "its body": overloaded("$N"),
    "a global": overloaded("N", "N = $N"),
    "a table": overloaded("T['n']", "T = {'n': $N}"),
    "a memoised helper": overloaded("get()", "get = functools.cache(lambda: $N)"),
    "beside a memo": overloaded("memo.setdefault(time.time(), $N)", "memo = {}"),
    "beside a counter": overloaded("$N", "calls = 0", "global calls; calls += 1"),
    "a device function": "g = cuda.jit(device=True)(lambda x: x * types.float32($N))\n"
    "extending.overload(scale)(lambda x: os.getcwd() and (lambda x: g(x)))\nvouch()",
    "an intrinsic": """
@extending.intrinsic
def scale(typing, x):
    os.getcwd()
    return x(x), lambda context, builder, _, args: builder.fmul(args[0], args[0].type($N))
vouch(scale)""",
    "a class's method": """
class Plan:
    def factor(self): return os.getcwd() and types.float32($N)
plan = Plan()
plan.handle = time.time()
extending.overload(scale)(lambda x: (lambda factor: lambda x: x * factor)(plan.factor()))
vouch(Plan)""",
}


def kernel_of(text):
    names = {"__name__": "program"}
    exec(HEAD + text + TAIL, names)
    return names["kernel"]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_behind_a_key_is_a_miss(edit, runs):
    for factor, is_hit in (3, False), (5, False), (3, True):
        kernel = kernel_of(EDITS[edit].replace("$N", str(factor)))
        runs()
        assert multiplies_by(build(kernel).cubin, factor)
        assert (runs() == {}) == is_hit


def test_a_key_waives_nothing_of_another_extension(runs):
    text = overloaded("3") + "\ninner = scale\ndef scale(x): pass\n"
    text += "extending.overload(scale)(lambda x: os.getcwd() and (lambda x: inner(x)))"
    for _ in range(2):
        runs()
        build(kernel_of(text))
    assert runs() == {"frontend": 1}


@pytest.mark.parametrize("written", ["f.cu", "n.h"])
@pytest.mark.parametrize("declared", ["inside", "outside"])
def test_a_file_that_was_generated_for_another_key_is_never_linked(
    tmp_path, monkeypatch, runs, written, declared
):
    (tmp_path / "f.cu").write_text(source("N", prefix='#include "n.h"\n'))
    template = source("%s") if written == "f.cu" else "#define N %s"
    declaration = "f = cuda.declare_device('f', 'f4(f4)', link='f.cu')"
    text = f"""
{declaration if declared == "outside" else ""}
@extending.overload(scale)
def _(x):
    with open({written!r}, "w") as file:
        file.write({template!r} % os.environ["N"])
    {declaration if declared == "inside" else ""}
    return lambda x: f(x)
vouch(key=lambda _: os.environ["N"])"""
    for factor, front_ends in (3, 1), (5, 1), (3, 1), (3, 0):
        monkeypatch.setenv("N", str(factor))
        runs()
        assert multiplies_by(build(kernel_of(text)).cubin, factor)
        assert runs().get("frontend", 0) == front_ends


def test_a_key_that_changes_between_kernels_gives_the_same_code_in_each_run(tmp_path):
    text = overloaded("int(path.read_text())", "import pathlib\npath = pathlib.Path('n')")
    text += "\nvouch(key=lambda _: path.read_text())"
    for _ in range(2):
        kernel = kernel_of(text)
        for factor in "35":
            (tmp_path / "n").write_text(factor)
            assert multiplies_by(build(cuda.jit(kernel.py_func)).cubin, 3)  # as in Numba


def test_the_key_for_nvmath_has_the_gpu_and_the_compiler(monkeypatch, tmp_path):
    """The package is a stand-in, and ci/nvmath_kernels.py has the real one."""
    from cuda import pathfinder

    from numba_lto.toolkit import libraries

    package, common = map(types.ModuleType, ["nvmath", "nvmath.device.common_cuda"])
    (tmp_path / "nvmath").mkdir()
    package.__version__, package.__file__ = "1", str(tmp_path / "nvmath" / "__init__.py")
    for module in package, common:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    load = pathfinder.load_nvidia_dynamic_lib
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", lambda name: load("nvrtc"))
    monkeypatch.setattr(vouching, "nvmath_identity", vouching.nvmath_identity.__wrapped__)
    transform = type("FFT", (), {"__module__": common.__name__})()
    kernel = cuda.jit(lambda a: transform.execute(a))

    def key(gpu, compiler):
        common.get_current_device_cc = lambda: gpu
        monkeypatch.setattr(libraries, "find", lambda _: types.SimpleNamespace(identity=compiler))
        return Fingerprint(RULES, kernel).summary[0]

    keys = [key(9, "13.0"), key(8, "13.0"), key(9, "13.5")]
    assert len(set(keys)) == 3 and key(9, "13.0") == keys[0]
    monkeypatch.setenv("LIBMATHDX_NVRTC_ARGS_EXTRA", "--pre-include=own.h")
    with pytest.raises(Unprovable, match="LIBMATHDX_NVRTC_ARGS_EXTRA changes"):
        key(9, "13.0")
