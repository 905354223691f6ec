"""What nvmath compiles for itself, with a stand-in. ci/nvmath_kernels.py has the real one."""

import dataclasses
import importlib
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cuda import pathfinder
from cuda.core import ProgramOptions
from numba import cuda
from numba.cuda import extending, types
from support import build, command, cubin, forget, multiplies_by, source, together, with_preamble

import numba_lto
from numba_lto import _startup
from numba_lto.binaries.model import Version
from numba_lto.cache import layers
from numba_lto.cache.entry import REPEATABLE, Entry
from numba_lto.host.numba_core import linkables
from numba_lto.mathdx import interception
from numba_lto.process import activity
from numba_lto.toolkit import libraries

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the library is left alone there")

BINDINGS = """
import ctypes, os
from cuda import pathfinder
pathfinder.load_nvidia_dynamic_lib("nvrtc")
library = ctypes.CDLL(os.environ["LIBRARY"])
def array(strings):
    return (ctypes.c_char_p * len(strings))(*map(str.encode, strings))
def cufftdx_compile(source, headers, options, signal=0):
    output = ctypes.create_string_buffer(1 << 20)
    given = len(headers), array(headers.values()), array(headers), len(options), array(options)
    size = library.compile(source.encode(), *given, output, signal)
    return output.raw[:size]
def commondx_get_code_ltoir(code, size, buffer):
    buffer[:] = code
"""
RANDOM = """
from cuda.core import Program
def _compile_ltoir(code):
    return code
"""
LINKS_A_TEMPORARY_FILE = """
from cuda.core import Program, ProgramOptions
options = ProgramOptions(arch="sm_90", link_time_optimization=True, relocatable_device_code=True)
with open(f"{os.getpid()}.ltoir", "wb") as file:
    file.write(Program(sys.argv[1], "c++", options).compile("ltoir").code)
build(calls_f(file.name))
print(sum(numba_lto.stats().values()))
"""
SOURCE = "#include <dx/value.h>\n__device__ int variable = VALUE;"
HEADERS = {"dx/value.h": "#define VALUE 1234", "dx/large.h": "// padding\n" * 10_000}
PTX, LTO = ["-arch=compute_80"], ["-arch=compute_80", "-rdc=true", "-dlto"]


def make_library(folder, *flags):
    nvrtc = Path(libraries.find("nvrtc").path)
    include = pathfinder.find_nvidia_header_directory("nvrtc")
    path, text = folder / "libmathdx.so.0", Path(__file__).with_name("library.cpp")
    flags = "-shared", "-fPIC", f"-I{include}", f"-Wl,-soname,{path.name}", *flags
    subprocess.run(["g++", *flags, text, nvrtc, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Its table of imports is read-only once it is loaded."""
    return make_library(tmp_path_factory.mktemp("library"), "-Wl,-z,relro,-z,now")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Return a function that imports the stand-in for nvmath, and returns its way to compile."""
    modules = ["nvmath", "nvmath.bindings", "nvmath.device", *_startup.NVMATH_MODULES]
    package, find = tmp_path / "site" / "nvmath", pathfinder.load_nvidia_dynamic_lib
    for folder in package, package / "bindings", package / "device":
        folder.mkdir(parents=True)
        (folder / "__init__.py").touch()
    (package / "bindings" / "mathdx.py").write_text(BINDINGS)
    (package / "device" / "random.py").write_text(RANDOM)
    monkeypatch.syspath_prepend(package.parent)

    def find_stand_in(name):
        return SimpleNamespace(abs_path=os.environ["LIBRARY"]) if name == "mathdx" else find(name)

    def forget_nvmath():
        interception._library.cache_clear()
        for name in modules:
            sys.modules.pop(name, None)

    def load(path):
        forget_nvmath()
        monkeypatch.setenv("LIBRARY", str(path))
        return importlib.import_module("nvmath.bindings.mathdx").cufftdx_compile

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", find_stand_in)
    yield load
    forget_nvmath()


@pytest.fixture
def compile_it(load, library):
    return load(library)


def pretend_another_nvrtc(monkeypatch):
    real, find = libraries.find("nvrtc"), libraries.find
    other, loaded = dataclasses.replace(real, identity="other"), libraries.load(real)
    monkeypatch.setattr(libraries, "find", lambda name: other if name == "nvrtc" else find(name))
    monkeypatch.setattr(libraries, "load", lambda library: loaded)


def test_each_change_gives_the_uncached_code_and_then_hits(compile_it, runs):
    cases = [
        (SOURCE, HEADERS, PTX),
        (SOURCE, HEADERS, LTO),
        (SOURCE + "__device__ int y;", HEADERS, PTX),
        (SOURCE, HEADERS | {"dx/value.h": "#define VALUE 4321"}, PTX),
        (SOURCE, HEADERS, ["-arch=compute_90"]),
        (SOURCE, HEADERS, [*PTX, "-Dvariable=renamed"]),
    ]
    expected = [compile_it.__wrapped__(*case) for case in cases]
    assert len(set(expected)) == len(cases) and b"1234" in expected[0]
    assert [compile_it(*case) for case in cases] == expected and runs() == {"nvrtc": len(cases)}
    forget()
    assert [compile_it(*case) for case in cases] == expected and runs() == {}


def test_another_library_or_nvrtc_misses(load, library, tmp_path, monkeypatch, runs):
    for path in library, make_library(tmp_path, "-O2", "-fno-plt"):
        for _ in range(2):
            assert b"1234" in load(path)(SOURCE, HEADERS, PTX)
        assert runs() == {"nvrtc": 1}
    pretend_another_nvrtc(monkeypatch)
    assert b"1234" in load(library)(SOURCE, HEADERS, PTX) and runs() == {"nvrtc": 1}


@pytest.mark.parametrize("way", ["option", "quoted", "absolute", "macro", "beside a header"])
def test_a_file_that_it_reads_is_never_stale(compile_it, tmp_path, way):
    (tmp_path / "dx").mkdir()
    text, headers, options = {
        "option": ("", {}, [f"-I{tmp_path}/dx", "--pre-include=own.h"]),
        "quoted": ('#include "dx/own.h"', {}, []),
        "absolute": (f"#include <{tmp_path}/dx/own.h>", {}, []),
        "macro": ('#define OWN "dx/own.h"\n#include OWN', {}, []),
        "beside a header": ("#include <dx/a.h>", {"dx/a.h": '#include "own.h"'}, []),
    }[way]
    for value in "1234", "4321":
        (tmp_path / "dx" / "own.h").write_text(f"__device__ int x = {value};")
        assert value.encode() in compile_it(text, headers, PTX + options)


def test_a_file_that_appears_is_seen(compile_it, runs):
    text = '#if __has_include("new.h")\n#define x found\n#endif\n__device__ int x;'
    assert b"found" not in compile_it(text, {}, PTX) + compile_it(text, {}, PTX)
    assert runs() == {"nvrtc": 1}
    Path("new.h").touch()
    assert b"found" in compile_it(text, {}, PTX)


def test_the_folder_for_nvrtcs_own_headers_is_no_part_of_the_key(compile_it, tmp_path, runs):
    if libraries.nvrtc_version() < Version(13, 5):
        pytest.skip("this NVRTC may have no headers of its own")
    text = "#include <math_constants.h>\n__device__ double x = CUDART_PI;"
    for suffix in "abcdef", "ghijkl":
        option = f"--use-bundled-headers={tmp_path}/nvrtc_bundled_headers_{suffix}"
        assert b"400921FB54442D18" in compile_it(text, {}, [*PTX, option])
    assert runs() == {"nvrtc": 1}


def test_an_error_reaches_the_library_and_is_not_stored(compile_it, runs):
    for _ in range(2):
        assert compile_it("wrong", {}, PTX) == compile_it.__wrapped__("wrong", {}, PTX) != b""
    assert runs() == {"nvrtc": 2}


def test_off_and_disable_leave_it_alone(compile_it, tmp_path, monkeypatch, runs):
    numba_lto.disable()
    assert b"1234" in compile_it(SOURCE, HEADERS, PTX)
    numba_lto.enable()
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    assert b"1234" in compile_it(SOURCE, HEADERS, PTX)
    assert runs() == {} and not (tmp_path / "cache").exists()


def test_a_library_with_other_calls_is_left_alone(load, tmp_path, caplog, runs):
    compile_it = load(make_library(tmp_path, "-DUNKNOWN_CALL"))
    with caplog.at_level(logging.INFO, "numba_lto"):
        assert b"1234" in compile_it(SOURCE, HEADERS, PTX) and runs() == {}
    assert "libmathdx is left alone" in caplog.text and "nvrtcAddNameExpression" in caplog.text


def test_verify_raises_for_a_wrong_entry_and_for_no_other(compile_it, tmp_path, monkeypatch, runs):
    monkeypatch.setenv("PWD", str(tmp_path))
    code = compile_it(SOURCE, HEADERS, LTO)
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    (tmp_path / "link").symlink_to(tmp_path)
    for folder in tmp_path / "site", tmp_path / "link", tmp_path:  # NVRTC writes it into LTO-IR
        forget()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PWD", str(folder))
        assert compile_it(SOURCE, HEADERS, LTO) == code
    assert runs() == {"nvrtc": 2}
    store = layers.current().store
    for name, entry in store.read([*store.names()]):
        store.put(name, Entry(entry.blobs, entry.notes | {REPEATABLE: "of other code"}))
    forget()
    with pytest.raises(numba_lto.CacheError, match=r"libmathdx program\.cu differs"):
        compile_it(SOURCE, HEADERS, LTO)


def test_verify_passes_over_the_process_id_in_internal_names(load, library, monkeypatch):
    """cuBLASDx asks for its traits with a program that has no external symbol."""
    text = "#include <value.h>\nnamespace n { namespace { __device__ int variable = VALUE; } }"
    case = text, {"value.h": "#define VALUE 1234"}, [*PTX, "-rdc=true"]
    compile_it = load(library)
    call = f"cufftdx_compile{case}"
    Path("site/app.py").write_text(f"from nvmath.bindings.mathdx import *\nprint({call})")
    first = command("run", "site/app.py").stdout
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    assert "1234" in first and str(compile_it(*case)) != first.strip()
    # No key has the text of a large header, so this makes a wrong entry.
    large = [{"value.h": f"#define VALUE {value}\n" + HEADERS["dx/large.h"]} for value in (1, 2)]
    compile_it(text, large[0], case[2])
    forget()
    with pytest.raises(numba_lto.CacheError, match="differs"):
        compile_it(text, large[1], case[2])


def test_ctrl_c_waits_for_the_library(compile_it, runs):
    with pytest.raises(KeyboardInterrupt):
        compile_it(SOURCE, HEADERS, PTX, signal.SIGINT)
    assert b"1234" in compile_it(SOURCE, HEADERS, PTX) and runs() == {"nvrtc": 1}


def test_a_finalizer_may_call_the_library_amid_a_compile(compile_it, monkeypatch):
    def finalizer(report):
        activity.listeners.clear()
        inner.append(compile_it(SOURCE, HEADERS, [*PTX, "-Dvariable=inner"]))

    inner = []
    monkeypatch.setattr(activity, "listeners", [finalizer])
    assert b"outer" in compile_it(SOURCE, HEADERS, [*PTX, "-Dvariable=outer"])
    assert b"inner" in inner[0]


def test_the_remote_serves_another_machine(compile_it, tmp_path, monkeypatch, runs):
    monkeypatch.setenv("NUMBA_LTO_REMOTE", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("NUMBA_LTO_REMOTE_KEY", "the team's secret")
    for machine in "first", "second":
        monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", machine)
        assert b"1234" in compile_it(SOURCE, HEADERS, PTX)
        layers.remote().finish()
        forget()
    assert runs() == {"nvrtc": 1}


def test_each_thread_gets_its_own_code(compile_it):
    def task(name):
        return lambda: name.encode() in compile_it(SOURCE, HEADERS, [*PTX, f"-Dvariable={name}"])

    assert together(*(task(f"name{number % 3}") for number in range(6))) == [True] * 6


@pytest.mark.parametrize("own", ["", "__device__ int users_variable;"])
def test_only_the_librarys_unused_variables_are_left_out(compile_it, own):
    code = compile_it(f"__device__ int unused_table[9];{source(111)}", {}, LTO)
    links = [cuda.LTOIR(code), *([cuda.CUSource(own)] if own else [])]
    assert b"unused_table" in cubin(*links)
    bindings = sys.modules["nvmath.bindings.mathdx"]
    bindings.commondx_get_code_ltoir(code, len(code), bytearray(len(code)))
    linked = cubin(*links)
    linkables.from_nvmath.clear()
    assert multiplies_by(linked, 111) and b"unused_table" not in linked
    assert (b"users_variable" in linked) == bool(own)


def test_the_shims_unused_variables_are_left_out_also_with_no_cache(compile_it, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    monkeypatch.setattr(linkables, "from_nvmath", set())
    code = compile_it(f"__device__ int unused_table[9];{source(111)}", {}, LTO)
    Path("shim.ltoir").write_bytes(code)
    assert b"unused_table" in cubin("shim.ltoir")
    assert importlib.import_module("nvmath.device.random")._compile_ltoir(code) is code
    linked = cubin("shim.ltoir")
    assert multiplies_by(linked, 111) and b"unused_table" not in linked


def test_a_hit_knows_the_code_that_an_extension_had_from_the_library(compile_it, runs):
    code = compile_it(f"__device__ int unused_table[9];{source(111)}", {}, LTO)
    bindings = sys.modules["nvmath.bindings.mathdx"]
    f = cuda.declare_device("f", "float32(float32)")

    @extending.intrinsic
    def link(typing):
        def lower(context, builder, signature, arguments):
            bindings.commondx_get_code_ltoir(code, len(code), bytearray(len(code)))
            context.active_code_library.add_linking_file(cuda.LTOIR(code))
            return context.get_dummy_value()

        return types.none(), lower

    def kernel(a):
        link()
        a[0] = f(a[1])

    numba_lto.register_key(link, lambda _: "the same")
    for has_run in True, False:
        linked = build(cuda.jit(kernel)).cubin
        linkables.from_nvmath.clear()
        forget()
        assert b"unused_table" not in linked and bool(runs()) == has_run


def test_a_portable_bundle_serves_another_nvrtc(load, library, tmp_path, monkeypatch, runs):
    load(library)
    call = f"cufftdx_compile{(SOURCE, HEADERS, LTO)}"
    Path("site/app.py").write_text(f"from nvmath.bindings.mathdx import *\n{call}")
    done = command("run", "--profile", "--portable", "--bundle", "bundle", "site/app.py")
    assert "miss (nvrtc libmathdx program.cu: not built before)" in done.stderr
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", "bundle")
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    pretend_another_nvrtc(monkeypatch)
    assert load(library)(SOURCE, HEADERS, LTO) and runs() == {}
    monkeypatch.setattr(libraries, "nvjitlink_version", lambda: Version(12, 0))
    assert load(library)(SOURCE, HEADERS, LTO) and runs() == {"nvrtc": 1}


def test_the_shim_follows_its_header_wherever_that_lies(load, tmp_path, runs):
    def shim_multiplies_by(factor, folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        (header := tmp_path / folder / "curand_kernel.h").write_text(f"#define FACTOR {factor}")
        time.sleep(0.06)  # A header that is newer may have been changing.
        forget()
        text = f"#include <{header}>\n" + source("FACTOR")
        options = ProgramOptions(
            arch="compute_90", link_time_optimization=True, relocatable_device_code=True
        )
        program = importlib.import_module("nvmath.device.random").Program(text, "c++", options)
        Path("shim.ltoir").write_bytes(program.compile("ltoir").code)
        return multiplies_by(cubin("shim.ltoir"), factor), runs().get("nvrtc", 0)

    assert shim_multiplies_by(111, "include") == (True, 1)
    assert shim_multiplies_by(111, "moved") == (True, 0)
    assert shim_multiplies_by(222, "upgraded") == (True, 1)


def test_a_program_that_is_not_the_shim_is_left_to_nvmath(load):
    program = importlib.import_module("nvmath.device.random").Program
    options = ProgramOptions(arch="compute_90", link_time_optimization=True)
    made, stock = (make(source(111), "c++", options) for make in (program, program.__wrapped__))
    assert made.backend == stock.backend
    assert made.compile("ltoir").code == stock.compile("ltoir").code
    made.close()


def test_a_portable_kernel_may_link_a_temporary_file():
    """nvmath writes the shim under a new name at each start."""
    Path("app.py").write_text(with_preamble(LINKS_A_TEMPORARY_FILE))
    command("run", "--portable", "--bundle", "b", "app.py", source(111))
    done = command("run", "app.py", source(111), NUMBA_LTO_BUNDLES="b", NUMBA_LTO_CACHE="off")
    assert done.stdout.split() == ["0"]
