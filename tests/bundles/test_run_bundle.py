"""numba-lto run --bundle, with a stand-in for the GPU."""

import functools
import json
import os
import runpy

import pytest
from support import (
    F_SOURCE,
    QUICK_NVCC,
    ROOT,
    command,
    multiplies_by,
    posix_only,
    python,
    source,
    together,
    with_preamble,
)

from numba_lto.cache import bundles

pytestmark = pytest.mark.slow

DEVICE = """
import os
from unittest import mock
from numba.cuda import api
from numba.cuda.cudadrv import devices
import numba_lto

context = mock.MagicMock()
context.device.compute_capability = divmod(int(os.environ.get("GPU", 90)), 10)
devices.get_context = api.current_context = lambda *_: context

def launch(kernel):
    return kernel.compile("void(float32[::1])")

def report():
    print(*numba_lto.stats().values(), flush=True)
"""
APP = """
import multiprocessing, os, subprocess, sys
import numpy as np
from numba import cuda
from device import launch, report

f = cuda.declare_device("f", "float32(float32)", link="f.cu")

def make(factor):
    @cuda.jit
    def kernel(a):
        a[0] = f(a[1]) * np.float32(factor)
    return kernel

@cuda.jit
def falls_back(a):
    alias = np
    a[0] = alias.pi

def plain(x):
    return x + 1

def child(factor):
    launch(make(factor))
    report()

if __name__ == "__main__":
    forked = multiprocessing.get_context("fork").Process(target=child, args=[5])
    forked.start()
    forked.join()
    subprocess.run([sys.executable, "-c", "import app; app.child(7)"], check=True)
    assert ".entry" in launch(make(3))._codelibrary.get_asm_str()
    cuda.compile_ptx_for_current_device(plain, "float32(float32)", device=True)
    report()
    launch(falls_back)
    report()
"""
STRICT = {"NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1", "NUMBA_LTO_CACHE": "off"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    for name, text in {"device.py": DEVICE, "app.py": APP, "f.cu": F_SOURCE}.items():
        (tmp_path / name).write_text(text)


@posix_only
@pytest.mark.parametrize("portable", [[], pytest.param(["--portable"], marks=pytest.mark.long)])
def test_a_new_machine_compiles_nothing_that_the_run_needed(portable):
    said = command("run", "--bundle", "b", "--arch", "sm_80", *portable, "app.py").stderr
    assert "Saved 10 kernels" in said and "falls_back" in said and "Numba's front end" in said
    for gpu in "90", "80":
        output = command("run", "app.py", GPU=gpu, **STRICT).stdout
        assert output.splitlines() == ["0 0 0 0"] * 3 + ["1 0 0 0"]
    assert "will not serve" not in command("inspect", "b").stdout


LIBRARY = """
from numba import cuda, float32
def make(factor):
    @cuda.jit
    def kernel(a):
        a[0] = a[1] * float32(factor) {}
    return kernel
"""
TEST = """
import os, device, library
def test_it():
    device.launch(library.make(int(os.environ["FACTOR"])))._codelibrary.get_asm_str()
    device.report()
"""


def test_a_library_s_tests_make_its_bundle_from_hits_and_replace_only_their_own(tmp_path):
    def run(*options, factor):
        words = *options, "-m", "pytest", "-qs", "-p", "no:cacheprovider", "test_library.py"
        output = command("run", *words, FACTOR=str(factor), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        return output.stdout.splitlines()[0], {*tmp_path.glob("b/v1/*/*")}

    (tmp_path / "test_library.py").write_text(TEST)
    (tmp_path / "library.py").write_text(LIBRARY.format("+ a[2]"))
    run(factor=3)
    counts, first = run("--bundle", "b", factor=3)
    assert counts == "0 0 0 0"
    (tmp_path / "library.py").write_text(LIBRARY.format(""))
    _, edited = run("--bundle", "b", factor=3)
    assert len(edited) == len(first) and edited != first
    run("--bundle", "b", factor=5)
    code = """
        import numba_lto, library
        for factor in 3, 5:
            print(numba_lto.build(library.make(factor), "void(f4[::1])", "sm_90").cubin.hex())
    """
    cubins = map(bytes.fromhex, python(code, **STRICT).split())
    assert list(map(multiplies_by, cubins, [3, 5])) == [True, True]


# ci/portable_bundles.py installs other releases.
OTHER_RELEASES = """
import numba_lto, numba
numba_lto.enable()
from numba_lto.host.numba_cuda.proof_rules import versions
versions().update(dict.fromkeys(["NumPy", "Numba", "llvmlite", "numba-cuda"], "another"))
numba.config.A_NEW_SWITCH = 0
"""
USE = """
from cuda.bindings import driver, nvrtc
release = nvrtc.nvrtcVersion()[1] * 1000 + nvrtc.nvrtcVersion()[2] * 10 + {}
driver.cuDriverGetVersion = lambda: (0, release)
import numba_lto; numba_lto.enable()
import device, library
device.launch(library.make(3))._codelibrary.get_asm_str()
device.report()
"""


def test_portable_code_serves_other_releases_where_the_driver_can_load_it(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY.format(""))
    (tmp_path / "use.py").write_text(USE.format(0))
    command("run", "--bundle", "b", "--portable", "use.py", NUMBA_LTO_CACHE="off")
    lenient = STRICT | {"NUMBA_LTO_STRICT_BUNDLES": "0"}
    assert python(OTHER_RELEASES + USE.format(0), **STRICT) == "0 0 0 0"
    assert python(USE.format(-10), **STRICT) == "0 1 0 0"  # PTX needs the minor release too
    assert python(USE.format(-1000), **lenient) == "1 2 0 1"
    assert not (tmp_path / "cache").exists()


UNLINKED_FILES = """
import os, numba_lto
from numba import cuda
from numba.cuda import extending
convert = numba_lto.Header("convert.cuh").function("convert")
def scale(x): pass
@extending.overload(scale)
def _(x):
    f = cuda.declare_device("f", "f4(f4)", link=os.path.abspath("f.cu"))
    return lambda x: f(x)
numba_lto.register_key(scale, lambda _: "the same")
@cuda.jit
def kernel(a):
    a[0] = scale(a[1])
print(cuda.compile(lambda x: convert(x), "(f4,)", cc=(9, 0))[1])
print(numba_lto.build(kernel, "void(f4[::1])", "sm_90").cubin.hex(), numba_lto.stats()["frontend"])
"""


def test_a_portable_bundle_sees_edits_to_files_that_only_the_front_end_reads(tmp_path):
    def run(*options, result, factor):
        (tmp_path / "convert.cuh").write_text(f"__device__ {result} convert(float x);")
        (tmp_path / "f.cu").write_text(source(factor))
        output = command("run", *options, "app.py", NUMBA_LTO_BUNDLES="b", NUMBA_LTO_CACHE="off")
        returned, cubin, front_ends = output.stdout.split()
        assert multiplies_by(bytes.fromhex(cubin), factor)
        return returned, front_ends

    (tmp_path / "app.py").write_text(UNLINKED_FILES)
    run("--bundle", "b", "--portable", result="int", factor=3)
    assert run(result="int", factor=3) == ("int32", "0")
    assert run(result="double", factor=5) == ("float64", "2")


@pytest.mark.nvcc
@pytest.mark.parametrize(
    "variable", ["NVCC_APPEND_FLAGS", pytest.param("CPATH", marks=pytest.mark.long)]
)
def test_a_portable_bundle_sees_a_change_to_a_variable_of_nvcc(
    tmp_path, monkeypatch, runs, variable
):
    def choose(factor):
        (folder := tmp_path / str(factor)).mkdir(exist_ok=True)
        (folder / "n.h").write_text(f"#define N {factor}")
        monkeypatch.setenv(variable, str(folder) if variable == "CPATH" else f"-I{folder}")

    (tmp_path / "f.cu").write_text(source("N", prefix="#include <n.h>\n"))
    code = f"support.cubin(numba_lto.Source('f.cu', compiler='nvcc', options={QUICK_NVCC}))"
    (tmp_path / "app.py").write_text(f"import numba_lto, support\ncubin = {code}")
    choose(3)
    command("run", "--bundle", "b", "--portable", "app.py", PYTHONPATH=str(ROOT / "tests"))
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", "b")
    for factor, is_served in (3, True), (5, False):
        choose(factor)
        assert multiplies_by(runpy.run_path("app.py")["cubin"], factor)
        assert (runs() == {}) == is_served


SAVES = """
import os, signal, sys
from numba_lto.cache import layers
from numba_lto.cache.entry import Entry
from numba_lto.cache.keys import Key
for name in os.environ["NAMES"]:
    key = Key("link", name, {"name": name})
    print(layers.current().fetch(key, lambda: Entry((b"built",))).origin.name, flush=True)
"""


def bundled(names):
    output = python(SAVES, NAMES=names, NUMBA_LTO_BUNDLES="b", NUMBA_LTO_CACHE="off")
    return "".join(n for n, origin in zip(names, output.split(), strict=True) if origin == "BUNDLE")


@posix_only
def test_a_program_that_fails_or_is_killed_adds_to_the_bundle_and_removes_nothing(tmp_path):
    (tmp_path / "app.py").write_text(SAVES + "exec(os.environ['END'])")
    (tmp_path / "tmp").mkdir()
    for name, end, status, held in [
        ("a", "os._exit(0)", 0, "a"),
        ("b", "os.kill(os.getpid(), 9)", 137, "ab"),
        ("c", "os.kill(os.getppid(), 15); signal.pause()", 143, "abc"),
        ("d", "1 / 0", 1, "abcd"),
        ("e", "", 0, "e"),
    ]:
        variables = {"NAMES": name, "END": end, "TMPDIR": str(tmp_path / "tmp")}
        command("run", "--bundle", "b", "app.py", status=status, **variables)
        assert bundled("abcde") == held and not os.listdir(tmp_path / "tmp")


def test_a_child_that_outlives_the_command_works_and_leaves_nothing(tmp_path):
    (tmp_path / "app.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    (tmp_path / "tmp").mkdir()
    done = command("run", "--bundle", "b", "app.py", TMPDIR=str(tmp_path / "tmp"))
    code = SAVES + "from numba_lto import takeover; takeover.draft.tell('note', 'late')"
    assert python(code, NAMES="a", **json.loads(done.stdout)) == "LOCAL"
    assert not os.listdir(tmp_path / "tmp")


def test_commands_that_end_together_all_get_into_the_bundle(tmp_path):
    (tmp_path / "app.py").write_text(SAVES)
    words = "run", "--bundle", "b", "app.py"
    together(*(functools.partial(command, *words, name, NAMES=name) for name in "abcd"))
    assert len(bundles.rows_of("b")) == 4 and bundled("abcd") == "abcd"


def test_a_library_can_still_add_its_bundle_after_a_first_build_has_failed():
    command("build", "nowhere", "--arch", "sm_90", "-o", "b", status=1)
    python("import numba_lto; numba_lto.add_bundle('b')")


def test_kernels_that_differ_in_a_source_s_macros_do_not_replace_each_other(tmp_path):
    (tmp_path / "f.cu").write_text(source("N"))
    code = 'build(calls_f(numba_lto.Source("f.cu", defines={"N": sys.argv[1]})))'
    (tmp_path / "app.py").write_text(with_preamble(code))
    for factor in 3, 5:
        command("run", "--bundle", "b", "app.py", factor)
    assert len(bundles.rows_of("b")) == 2


def test_a_bad_folder_or_option_stops_it_before_the_program_runs(tmp_path):
    (tmp_path / "app.py").write_text("open('ran', 'w')")
    (tmp_path / "mine").write_text("mine")
    for words, said in [
        (["--bundle", "mine"], "--bundle would replace the file"),
        (["--portable"], "Add --bundle"),
        (["--bundle", "b", "--arch", "sm_3"], "sm_3"),
    ]:
        assert said in command("run", *words, "app.py", status=2).stderr
    assert (tmp_path / "mine").read_text() == "mine" and not (tmp_path / "ran").exists()
    assert "Saved 0 kernels" in command("run", "--bundle", os.devnull, "app.py").stderr


ON_A_GPU = """
import numpy as np, numba_lto
from numba import cuda, vectorize

@vectorize(["float32(float32, float32)"], target="cuda")
def blend(x, y):
    return (x + y) / 2

f = cuda.declare_device("f", "float32(float32)", link="f.cu")

def make(offset):
    @cuda.jit
    def kernel(a):
        a[0] = f(a[1]) + offset
    return kernel

if __name__ == "__main__":
    a = np.float32([0, 2])
    print(*blend(a, a + 2), *numba_lto.stats().values())
    make(3)[1, 1](a)
    print(a[0], *numba_lto.stats().values())
"""


@pytest.mark.gpu
def test_ufuncs_and_factories_launch_from_either_kind_of_bundle(tmp_path):
    (tmp_path / "app.py").write_text(ON_A_GPU)
    command("run", "--bundle", "b", "--portable", "app.py")
    assert command("run", "app.py", **STRICT).stdout == "1.0 3.0 0 0 0 0\n225.0 0 0 0 0\n"
    command("build", "app", "--arch", "sm_90", "-o", "built")
    output = command("run", "app.py", **STRICT | {"NUMBA_LTO_BUNDLES": "built"}).stdout
    assert output.startswith("1.0 3.0 0 0 0 0\n225.0 ")
