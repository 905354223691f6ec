"""Packages are identified by what is in their files."""

import logging
import os
import shutil
import zipfile

import pytest
from support import cubin

from numba_lto.cache import identity

LONG_AGO = 1e9


def write(path, text, when=LONG_AGO):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (when, when))


def identify(folder):
    return identity.of_folder.__wrapped__(str(folder))


@pytest.fixture
def wheel(tmp_path):
    """An installed wheel, whose RECORD also has lines that differ between environments."""
    site = tmp_path / "site"
    lines = [f"../bin/tool,sha256={tmp_path.name},1", "pkg/__pycache__/a.pyc,,"]
    for name, text in {"pkg/a.py": "x = 1\n", "pkg/inner/b.cu": "int y;\n"}.items():
        write(site / name, text)
        lines.append(f"{name},sha256={identity._checksum(site / name)},{len(text)}")
    write(site / "pkg-1.0.dist-info" / "RECORD", "\r\n".join(lines), LONG_AGO + 1)
    return site / "pkg"


def test_a_wheel_is_not_read_and_equals_a_checkout_of_it(wheel, tmp_path, monkeypatch):
    checkout = shutil.copytree(wheel, tmp_path / "git" / "pkg")
    for litter in "__pycache__/a.pyc", ".a.py.swp", "a.py~":
        write(checkout / litter, "left by a tool")
    expected = identify(checkout)
    monkeypatch.delattr(identity, "_checksum")
    assert identify(wheel) == expected


@pytest.mark.parametrize("name", ["a.py", "inner/b.cu", "new.py"])
@pytest.mark.parametrize("is_installed", [True, False])
def test_any_edit_changes_the_identity(wheel, name, is_installed):
    if not is_installed:
        shutil.rmtree(wheel.with_name("pkg-1.0.dist-info"))
    before = identify(wheel)
    write(wheel / name, "x = 2\n", LONG_AGO + 2)
    edited = identify(wheel)
    assert identify(wheel) == edited
    (wheel / name).unlink()
    assert before != edited != identify(wheel)


def test_a_file_that_changed_since_the_import_matches_nothing(wheel):
    (wheel / "a.py").write_text("x = 2\n")
    assert identify(wheel) != identify(wheel)


def test_a_zipped_package_is_identified_by_its_archive(tmp_path):
    found = set()
    for text in "x = 1", "x = 2":
        with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
            archive.writestr("pkg/a.py", text)
        found.add(identify(tmp_path / "app.zip" / "pkg"))
    assert len(found) == 2


def test_another_numba_lto_misses_at_every_stage_and_says_why(f_cu, monkeypatch, caplog, runs):
    caplog.set_level(logging.INFO, "numba_lto")
    cubin(f_cu, cache=True)
    first = runs()
    monkeypatch.setattr(identity, "own", lambda: "another")
    cubin(f_cu, cache=True)
    assert runs() == first
    assert caplog.messages[-1].count("numba_lto was upgraded") == 4
