"""What earlier releases stored still opens. The make.py in each data/release_* made the files."""

import logging
import pickle
import runpy
import shutil
import sys

import pytest
from support import ROOT, build, command, multiplies_by

import numba_lto
from numba_lto.builders.record import Record
from numba_lto.cache import bundles, layers

python_3_11 = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds 3.11's bytecode")


@pytest.fixture
def old(request, tmp_path, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    return shutil.copytree(ROOT / "tests" / "data" / f"release_{request.param}", tmp_path / "old")


def kernel_in(folder):
    return runpy.run_path(str(folder / "app.py"), run_name="app")["kernel"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("old", "count"), [("0_1", 8), ("0_2", 9)], indirect=["old"])
def test_a_cache_misses_with_the_reason_and_loses_nothing(old, count, monkeypatch, caplog, runs):
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(old / "cache"))
    store, before = layers.user_store(), contents(old / "cache")
    entries = [store.get(path.parent.name + path.name) for path in old.glob("cache/v1/??/*")]
    assert len(entries) == count and all(entries)
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert caplog.messages[-1].count("numba_lto was upgraded") == 4
    assert before.keys() < contents(old / "cache").keys()
    runs()
    build(kernel_in(old))
    assert runs() == {}


@pytest.mark.parametrize("old", ["0_2"], indirect=True)
def test_a_program_s_record_still_lists_its_kernels(old, monkeypatch):
    monkeypatch.setattr("numba_lto.builders.record.program_name", lambda: "app.py")
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(old / "cache"))
    assert [use.kernel for use in Record(layers.user_store()).uses] == ["app.kernel"]


@pytest.mark.parametrize("old", ["0_2"], indirect=True)
def test_a_remote_is_read_and_is_added_to(old, monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.setenv("NUMBA_LTO_REMOTE", str(old / "remote"))
    monkeypatch.setenv("NUMBA_LTO_REMOTE_KEY", "made up")
    before = contents(old / "remote")
    assert len([*layers.remote().read([path.name for path in before])]) == len(before) == 5
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    layers.remote().finish()
    assert before.items() < contents(old / "remote").items()


@pytest.mark.parametrize(
    ("old", "name"), [("0_1", "bundle"), ("0_2", "bundle"), ("0_2", "portable")], indirect=["old"]
)
def test_a_bundle_misses_with_the_reason_and_is_left_as_it_is(old, name, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", str(old / name))
    before = contents(old / name)
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert "frontend: numba_lto was upgraded" in caplog.messages[-1]
    monkeypatch.setenv("NUMBA_LTO_STRICT_BUNDLES", "1")
    with pytest.raises(numba_lto.CacheError, match=r"numba_lto was upgraded.*Build the bundle"):
        build(kernel_in(old))
    assert contents(old / name) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "name", "options"),
    [("0_1", "bundle", []), ("0_2", "portable", ["--portable"])],
    indirect=["old"],
)
def test_a_recording_builds_the_bundle_again_beside_the_old(old, name, options, monkeypatch, runs):
    rows, entries = bundles.rows_of(old / name), contents(old / name / "v1")
    command("build", "-j", 1, "--recording", "kernels.json", *options, "-o", name, cwd=old)
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", str(old / name))
    monkeypatch.setenv("NUMBA_LTO_STRICT_BUNDLES", "1")
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert runs() == {}
    assert len(bundles.rows_of(old / name)) == len(rows) + 1
    assert entries.keys() < contents(old / name / "v1").keys()


@python_3_11
@pytest.mark.parametrize("old", ["0_1"], indirect=True)
def test_a_pickled_kernel_keeps_its_source_and_options(old, runs):
    for expected in {"frontend", "nvvm", "nvrtc", "link"}, set():
        kernel = pickle.loads((old / "kernel.pickle").read_bytes())
        assert multiplies_by(build(kernel).cubin, 111)
        assert runs().keys() == expected


@python_3_11
@pytest.mark.parametrize("old", ["0_2"], indirect=True)
def test_a_pickled_kernel_keeps_its_header(old):
    kernel, with_header = pickle.loads((old / "kernels.pickle").read_bytes())
    assert multiplies_by(build(kernel).cubin, 111) and multiplies_by(build(with_header).cubin, 222)
