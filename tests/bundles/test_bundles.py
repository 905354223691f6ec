"""numba-lto build and run, and the bundles that they lead to."""

import json
import shutil

import pytest
from support import F_SOURCE, SIGNATURE, command, multiplies_by, python, start_python

import numba_lto
from numba_lto.binaries.model import Arch
from numba_lto.cache import bundles

pytestmark = pytest.mark.slow

APP = """
import collections, pathlib
import numpy as np
from numba import cuda
import numba_lto

f = cuda.declare_device("f", "float32(float32)", link=pathlib.Path(__file__).with_name("f.cu"))
FACTOR = 2
Point = collections.namedtuple("Point", "x y")

@cuda.jit("float32(float32)", device=True)
def helper(x):
    return f(x) * FACTOR

@cuda.jit
def lazy(a):
    a[0] = helper(a[1])

@cuda.jit
def structured(records, point):
    records[0].a = point.y

def main(arch="sm_90"):
    numba_lto.build(lazy, "void(float32[::1])", arch)
    records = np.zeros(1, [("a", "f4"), ("b", "i2", (2,))])
    numba_lto.build(structured, (records, Point(1, 2.0)), arch)
    print(*numba_lto.stats().values())

if __name__ == "__main__":
    main()
"""
EAGER = """
from numba import cuda
@cuda.jit(["void(float32[::1])", "void(int32[::1])"])
def eager(a):
    a[0] = 1
"""
LAZY = f"""
import sys, numba_lto
numba_lto.enable()
import app
for arch in sys.argv[1:]:
    numba_lto.build(app.lazy, {SIGNATURE!r}, arch)
print(*numba_lto.stats().values())
"""


@pytest.fixture
def project(f_cu):
    f_cu.with_name("app.py").write_text(APP)
    f_cu.with_name("eager.py").write_text(EAGER)
    f_cu.write_text('#include "k.cuh"\n#include <cstdint>\n' + F_SOURCE.replace("111.f", "K"))
    f_cu.with_name("k.cuh").write_text("#define K 111")
    return f_cu.parent


def test_a_bundle_moves_and_never_serves_stale_code(project, tmp_path, monkeypatch):
    arguments = ["app", "eager", "--signature", SIGNATURE, "--arch", "sm_80", "--arch", "sm_90"]
    done = command(
        "build", *arguments, "-j", 2, "-o", "bundle", cwd=project, CUDA_VISIBLE_DEVICES=""
    )
    assert "Built 6 kernels" in done.stdout and "app.structured is skipped" in done.stderr
    moved = project.rename(tmp_path / "moved")
    monkeypatch.chdir(moved)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", str((moved / "bundle").rename(tmp_path / "shipped")))
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "shipped").rglob("*")}
    assert python(LAZY, "sm_80", "sm_90", NUMBA_LTO_STRICT_BUNDLES="1") == "0 0 0 0"

    (moved / "k.cuh").write_text("#define K 222")
    output, log = start_python(LAZY, "sm_90", NUMBA_LTO_LOG="info").communicate()
    assert output.strip() == "0 0 1 1" and "header k.cuh changed" in log
    (moved / "app.py").write_text(APP.replace("FACTOR = 2", "FACTOR = 33"))
    _, errors = start_python(LAZY, "sm_90", NUMBA_LTO_STRICT_BUNDLES="1").communicate()
    assert "app.lazy no longer matches its bundle" in errors and "FACTOR in helper" in errors
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "shipped").rglob("*")}


def test_record_profile_trace_and_build(project, tmp_path):
    flags = ["--record", "kernels.json", "--trace", "trace.json", "--profile"]
    profile = command("run", *flags, project / "app.py").stderr
    assert "2 kernels: 0 hits, 2 misses" in profile and "nvrtc f.cu: not built before" in profile
    assert "registers" in profile and "?" not in profile
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["cat"] for event in events} == {"kernel", *numba_lto.stats()}

    command("build", "--recording", "kernels.json", "-j", 1, "-o", "bundle")
    shutil.rmtree(tmp_path / "cache")
    code = "import numba_lto, runpy; numba_lto.add_bundle('bundle'); numba_lto.enable(); "
    assert python(code + "runpy.run_path('project/app.py', run_name='__main__')") == "0 0 0 0"


def test_run_passes_on_arguments_and_the_exit_status(tmp_path):
    script = (
        "import sys, numba; print(numba.config.CUDA_ENABLE_PYNVJITLINK, *sys.argv); sys.exit(3)"
    )
    (tmp_path / "script.py").write_text(script)
    assert command("run", "script.py", "--profile", status=3).stdout == "True script.py --profile\n"


def test_build_reports_every_failure_and_keeps_the_rest(project):
    (project / "f.cu").write_text("oops")
    arguments = ["app:lazy", "eager", "--signature", SIGNATURE, "--arch", "sm_90", "-j", 1]
    done = command("build", *arguments, "-o", "bundle", cwd=project, status=1)
    assert (
        "Built 2 kernels" in done.stdout and "app.lazy" in done.stderr and "f.cu(1)" in done.stderr
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["app"], "--arch"),
        (["nowhere", "--arch", "sm_90"], "nowhere could not be imported"),
        (["app:lazy", "--arch", "sm_90"], "app:lazy has no signature"),
        (["--recording", "app.py"], "app.py is not a usable recording"),
    ],
)
def test_bad_arguments(project, arguments, said):
    assert said in command("build", *arguments, "-j", 1, "-o", "out", cwd=project, status=1).stderr


def test_a_folder_that_is_no_bundle(tmp_path):
    with pytest.raises(numba_lto.CacheError, match=f"{tmp_path} is not a bundle"):
        numba_lto.add_bundle(tmp_path)


def test_a_checkout_with_no_bundle_compiles_unless_bundles_are_strict(monkeypatch):
    numba_lto.add_bundle("not built yet")
    assert bundles.folders() == ()
    monkeypatch.setenv("NUMBA_LTO_STRICT_BUNDLES", "1")
    with pytest.raises(numba_lto.CacheError, match="not built yet is not a bundle"):
        numba_lto.add_bundle("not built yet")


def test_a_ufunc_is_built_as_a_launch_would_build_it(tmp_path):
    (tmp_path / "app.py").write_text(
        "from numba import cuda, vectorize\n"
        "@vectorize(['f4(f4, i8)', 'f8(f8, f8)'], target='cuda')\ndef blend(x, y): return x + y"
    )
    assert "Built 2 " in command("build", "app", "--arch", "sm_90", "-j", 1, "-o", "b").stdout
    code = """
        import numba_lto; numba_lto.enable()
        import app
        (_, kernel), _ = app.blend.functions.values()
        numba_lto.build(kernel, "void(f4[::1], i8[::1], f4[::1])", "sm_90")
        print(*numba_lto.stats().values())
    """
    assert python(code, NUMBA_LTO_BUNDLES="b") == "0 0 0 0"


def test_strict_also_covers_a_kernel_that_needs_the_front_end(project, monkeypatch):
    unprovable = APP.replace("    a[0] = helper", "    alias = np\n    a[0] = alias.pi * helper")
    (project / "app.py").write_text(unprovable)
    monkeypatch.chdir(project)
    done = command("build", "app:lazy", "--signature", SIGNATURE, "--arch", "sm_90", "-o", "bundle")
    assert "still needs Numba's front end" in done.stderr
    strict = {"NUMBA_LTO_BUNDLES": "bundle", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    assert python(LAZY, "sm_90", **strict) == "1 0 0 0"
    assert command("run", "app.py", **strict).stdout == "2 1 0 1\n"  # and one unbundled kernel
    (project / "k.cuh").write_text("#define K 222")
    assert "no longer matches its bundle" in start_python(LAZY, "sm_90", **strict).communicate()[1]


def test_build_names_a_source_that_it_cannot_store(project):
    (project / "k.cuh").write_text("#define K sizeof(__DATE__)")
    arguments = ["app:lazy", "--signature", SIGNATURE, "--arch", "sm_90", "-o", "bundle"]
    assert "still needs NVRTC for f.cu" in command("build", *arguments, cwd=project).stderr


def test_a_kernel_of_no_module_runs_but_is_not_recorded(tmp_path):
    (tmp_path / "generated.py").write_text(
        "import numba_lto\nfrom numba import cuda\n"
        "kernel = cuda.jit(eval('lambda a: None', {}))\n"
        "numba_lto.build(kernel, 'void(f4[::1])', 'sm_90')\n"
    )
    done = command("run", "--record", "kernels.json", "generated.py")
    assert "is not recorded: it belongs to no module" in done.stderr


def lazy_runs(*archs, **environment):
    return python(LAZY, *archs, NUMBA_LTO_CACHE="off", NUMBA_LTO_BUNDLES="b", **environment)


def refusal(*archs):
    strict = {"NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    return start_python(LAZY, *archs, **strict).communicate()[1]


def build_lazy(*options):
    return command("build", "app:lazy", "--signature", SIGNATURE, "-j", 1, "-o", "b", *options)


@pytest.mark.parametrize(
    ("built", "gpus", "others"),
    [
        ("sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_87 sm_90a"),
        ("sm_100f", "sm_100a sm_103a", "sm_110a sm_120a"),
        ("sm_100a", "sm_100a", "sm_103a"),
    ],
)
def test_where_a_cubin_runs(built, gpus, others):
    runs = [gpu for gpu in f"{gpus} {others}".split() if Arch.parse(built).runs_on(Arch.parse(gpu))]
    assert runs == gpus.split()


def test_a_bundle_serves_later_gpus_and_is_checked_whole(project, monkeypatch):
    monkeypatch.chdir(project)
    build_lazy("--arch", "sm_80", "--arch", "sm_86")
    code = LAZY.replace("    numba_lto.build(", "    built = numba_lto.build(")
    code += "from numba_lto.binaries import reader; print(reader.read(built.cubin).codes[0].arch)"
    assert python(code, "sm_80", "sm_89", NUMBA_LTO_BUNDLES="b") == "0 0 0 0\nsm_86"
    listing = command("inspect", "b", "--arch", "sm_80").stdout
    assert "app.lazy" in listing and "(array(float32, 1d, C)) for sm_86" in listing
    assert "serves here, on sm_80" in listing and "does not run on sm_80" in listing
    for entry in project.glob("b/v1/*/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert "no longer matches its bundle" in refusal("sm_80")
    assert "missing or damaged" in command("inspect", "b").stdout


FACTORY = """
from numba import cuda
def make(value):
    if cuda.is_available():
        @cuda.jit("void(float32[::1])")
        def kernel(a):
            a[0] = value * {}
        return kernel
one, two = make(1), make(2)
"""


def test_building_again_replaces_a_kernel_and_keeps_its_namesake(tmp_path):
    def entries_after(factor, *targets):
        (tmp_path / "app.py").write_text(FACTORY.format(factor))
        command(
            "build", *targets, "--arch", "sm_90", "-j", 1, "-o", "b", PYTHONDONTWRITEBYTECODE="1"
        )
        return set(tmp_path.glob("b/v1/*/*"))

    one = entries_after(3, "app:one")
    both = entries_after(3, "app:two")
    edited = entries_after(5, "app:one")
    assert one < both and len(edited) == len(both) and both - one < edited and one - edited


def test_a_module_that_would_go_on_to_use_the_gpu_still_builds(tmp_path):
    (tmp_path / "config.py").write_text("from numba import cuda\nHAS_GPU = cuda.is_available()")
    (tmp_path / "app.py").write_text(
        f"{EAGER}\nimport config\nif config.HAS_GPU: cuda.to_device([1])"
    )
    done = command("build", "app", "--arch", "sm_90", "-o", "b", CUDA_VISIBLE_DEVICES="")
    assert "Built 2 kernels" in done.stdout


WITHOUT_A_TOOLKIT = """
from cuda import pathfinder
def missing(name, stock=pathfinder.load_nvidia_dynamic_lib):
    if name in ("nvrtc", "nvvm", "nvJitLink"):
        raise pathfinder.DynamicLibNotFoundError(name)
    return stock(name)
pathfinder.load_nvidia_dynamic_lib = missing
"""


def test_a_portable_bundle_needs_no_toolkit_and_sees_edits(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (project / "app.py").write_text(APP.replace('"float32(float32)", device', "device"))
    build_lazy("--arch", "sm_80", "--portable")
    monkeypatch.chdir(moved := project.rename(tmp_path / "moved"))
    maps = "import re; print(bool(re.search('libnv(rtc|vm|Jit)', open('/proc/self/maps').read())))"
    strict = {"NUMBA_LTO_BUNDLES": "b", "NUMBA_LTO_STRICT_BUNDLES": "1"}
    assert python(WITHOUT_A_TOOLKIT + LAZY, "sm_86", **strict) == "0 0 0 0"
    assert python(LAZY + maps, "sm_86", **strict).endswith("False")
    # Numba switches this on from CUDA 13.2.
    other_toolkit = "from numba.cuda import config; config.CUDA_DEBUG_POLY ^= True\n"
    assert python(other_toolkit + LAZY, "sm_86", **strict) == "0 0 0 0"
    assert json.loads((moved / "b" / "numba_lto_bundle.json").read_text())["format"] == "portable 2"
    for name, old, new in ("k.cuh", "111", "7"), ("f.cu", "x *", "-x *"), ("app.py", "= 2", "= 3"):
        text = (moved / name).read_text()
        (moved / name).write_text(text.replace(old, new))
        assert "no longer matches its bundle" in refusal("sm_80"), name
        (moved / name).write_text(text)
    (moved / "k.cuh").write_text("#define K 7")
    assert lazy_runs("sm_80") == "1 1 1 1"


@pytest.mark.slow
def test_a_second_kind_of_gpu_gets_its_code_from_a_bundle_unless_a_value_changed(tmp_path):
    (tmp_path / "app.py").write_text(
        "from numba import cuda, float32\nFACTOR = 111\n"
        "@cuda.jit\ndef kernel(a):\n    a[0] = a[1] * float32(FACTOR)\n"
    )
    targets = [f"--arch=sm_{number}" for number in (80, 86, 90)]
    command("build", "app", "--signature=void(f4[::1])", *targets, "--portable", "-o", "bundle")
    code = """
        from unittest import mock
        from numba.cuda import api
        from numba.cuda.cudadrv import devices
        import app, numba_lto
        numba_lto.enable()
        context = mock.MagicMock()
        devices.get_context = api.current_context = lambda *_: context
        for number, capability in enumerate([(8, 0), (9, 0), (8, 6)]):
            context.device.id, context.device.compute_capability = number, capability
            app.FACTOR = 222 if number == 2 else 111
            app.kernel.compile("void(f4[::1])").bind()
            cubin = context.create_module_image.call_args.args[0].code
            name = context.create_module_image.return_value.get_function.call_args.args[0]
            print(cubin.hex(), name.encode() in cubin, numba_lto.stats()["link"])
    """
    loaded = [line.split() for line in python(code, NUMBA_LTO_BUNDLES="bundle").splitlines()]
    assert [rest for _, *rest in loaded] == [["True", "0"], ["True", "0"], ["True", "1"]]
    assert all(multiplies_by(bytes.fromhex(cubin), 111) for cubin, *_ in loaded)
