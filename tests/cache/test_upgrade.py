"""What numba_lto 0.1.0 stored still opens. data/release_0_1/make.py made the files."""

import logging
import pickle
import runpy
import shutil
import sys

import pytest
from support import ROOT, build, command, multiplies_by

import numba_lto
from numba_lto.cache import layers


@pytest.fixture
def old(tmp_path, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    return shutil.copytree(ROOT / "tests" / "data" / "release_0_1", tmp_path / "old")


def kernel_in(folder):
    return runpy.run_path(str(folder / "app.py"), run_name="app")["kernel"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_cache_misses_with_the_reason_and_loses_nothing(old, monkeypatch, caplog, runs):
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(old / "cache"))
    store, before = layers.user_store(), contents(old / "cache")
    entries = [store.get(path.parent.name + path.name) for path in old.glob("cache/v1/??/*")]
    assert len(entries) == 8 and all(entries)
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert caplog.messages[-1].count("numba_lto was upgraded") == 4
    assert before.keys() < contents(old / "cache").keys()
    runs()
    build(kernel_in(old))
    assert runs() == {}


def test_a_bundle_misses_with_the_reason_and_is_left_as_it_is(old, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", str(old / "bundle"))
    before = contents(old / "bundle")
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert "frontend: numba_lto was upgraded" in caplog.messages[-1]
    monkeypatch.setenv("NUMBA_LTO_STRICT_BUNDLES", "1")
    with pytest.raises(numba_lto.CacheError, match=r"numba_lto was upgraded.*Build the bundle"):
        build(kernel_in(old))
    assert contents(old / "bundle") == before


@pytest.mark.slow
def test_a_recording_builds_the_bundle_again(old, monkeypatch, runs):
    command("build", "-j", 1, "--recording", "kernels.json", "-o", "bundle", cwd=old)
    monkeypatch.setenv("NUMBA_LTO_BUNDLES", str(old / "bundle"))
    monkeypatch.setenv("NUMBA_LTO_STRICT_BUNDLES", "1")
    assert multiplies_by(build(kernel_in(old)).cubin, 111)
    assert runs() == {}


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")
def test_a_pickled_kernel_keeps_its_source_and_options(old, runs):
    for expected in {"frontend", "nvvm", "nvrtc", "link"}, set():
        kernel = pickle.loads((old / "kernel.pickle").read_bytes())
        assert multiplies_by(build(kernel).cubin, 111)
        assert runs().keys() == expected
