"""What the command line does with users' files, arguments, signals and mistakes."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc

import psutil
import pytest
from support import SIGNATURE, command, is_gone, posix_only, python, wait_until

import numba_lto
from numba_lto.bundles import recording
from numba_lto.cache.entry import Entry
from numba_lto.cache.folder import Folder
from numba_lto.cache.keys import digest
from numba_lto.cli.main import main

RECORDING = {"format": 1, "script_folder": ".", "kernels": []}
KERNEL = {"module": "app", "kernel": "k", "signature": [], "arch": "sm_90"}


@pytest.fixture
def script(tmp_path):
    (tmp_path / "app.py").write_text("import sys; print(sys.argv[1:]); open('ran', 'w')")
    return tmp_path / "app.py"


@pytest.mark.parametrize("option", ["--record", "--trace"])
@pytest.mark.parametrize("text", ["print(1)", '{"format": 1}', "[1]", "\0", '{"name": "x"}'])
def test_another_kind_of_file_is_not_replaced(script, tmp_path, option, text):
    (tmp_path / "mine.json").write_text(text)
    said = command("run", option, "mine.json", script, status=2).stderr
    assert "would replace" in said and "mine.json" in said
    assert (tmp_path / "mine.json").read_text() == text and not (tmp_path / "ran").exists()


def test_own_kinds_empty_files_and_devices_are_replaced(script, tmp_path):
    (tmp_path / "r").touch()
    for _ in range(2):
        command("run", "--record", "r", "--trace", "t", script)
    assert json.loads((tmp_path / "r").read_text()) == RECORDING
    command("run", "--record", os.devnull, "--trace", os.devnull, script)
    assert "not a timeline" in command("run", "--trace", "r", script, status=2).stderr
    assert "not a recording" in command("run", "--record", "t", script, status=2).stderr
    assert "both name" in command("run", "--record", "n", "--trace", "./n", script, status=2).stderr
    assert "is a folder" in command("run", "--record", ".", script, status=2).stderr


def test_a_file_that_the_program_wrote_is_not_replaced(script, tmp_path):
    script.write_text("open('out', 'w').write('results')")
    assert "would replace" in command("run", "--record", "out", script, status=1).stderr
    assert (tmp_path / "out").read_text() == "results"


@pytest.mark.parametrize("mine", ["out", "out/numba_lto_bundle.json"])
def test_build_does_not_replace_a_file(tmp_path, capsys, monkeypatch, mine):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    assert main(["build", "app", "--arch", "sm_90", "-o", "out"]) == 1
    assert "would replace" in capsys.readouterr().err and (tmp_path / mine).read_text() == "mine"


@pytest.mark.filterwarnings("ignore:numba_lto cannot write")
@pytest.mark.parametrize("ledger", [[], ["usage"]])
def test_only_entries_are_evicted_and_cleared(tmp_path, ledger):
    folder = tmp_path / "cache" / "v1"
    names = ["en/index.md", "ab/x.tmp", "ab/@eaDir/x", f"ab/{'c' * 62}", f"cd/{'c' * 62}/x"]
    names += ["locks/notes", f"locks/{'c' * 64}", *ledger]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
        os.utime(folder / name, (0, 0))
    store = Folder(str(folder.parent), 30_000)
    for number in range(6):
        store.put(digest(str(number)), Entry((bytes(10_000),)))
    torn = folder / "ab" / ("d" * 62)
    torn.write_bytes(bytes(100))
    assert main(["cache", "clear"]) == 0
    left = {path: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert left == {folder / "usage": "", **{folder / name: "mine" for name in names}}


@pytest.mark.parametrize(
    "words", [["--", "--x"], ["a", "--", "--"], ["--record", "x", "-h"], ["--=", "--v", ""]]
)
def test_a_script_gets_its_arguments_unchanged(script, words):
    for before in [], ["--rec", "r", "--profile", "--"]:
        assert command("run", *before, script, *words).stdout.strip() == repr(words)


def test_a_program_can_still_configure_numpy_before_it_is_loaded(script):
    script.write_text("import sys; print('numpy' in sys.modules)")
    options = "--profile", "--record", "r", "--bundle", "b"
    assert command("run", *options, script).stdout == "False\n"


def test_a_program_s_traceback_is_its_own(script):
    for text in "1 / 0", "def":
        script.write_text(text)
        alone = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert command("run", script, status=1).stderr == alone.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("[" * 100_000, "does not start as one"),
        ('{"kernels": ' + "[" * 100_000, "nested too deeply"),
        ('{"format": 1}', "has no 'kernels'"),
        (json.dumps(RECORDING | {"kernels": [KERNEL | {"arch": 90}]}), "arch is 90"),
    ],
    ids=range(5),
)
def test_a_bad_recording_is_named(tmp_path, capsys, text, cause):
    (tmp_path / "R.JSON").write_text(text)
    assert main(["build", "R.JSON", "-o", "out"]) == 1
    said = capsys.readouterr().err
    assert "R.JSON is not a usable recording" in said and cause in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recording_as_an_editor_saves_it(tmp_path, encoding):
    text = json.dumps(RECORDING | {"kernels": [KERNEL] * 200}, indent=2, sort_keys=True)
    (tmp_path / "r.json").write_text(text, encoding, newline="\r\n")
    assert recording.load("r.json")[1] == [KERNEL] * 200 and recording.is_recording("r.json")


def test_huge_files_are_refused_unread(tmp_path):
    store, name = Folder(str(tmp_path)), digest("x")
    store.put(name, Entry(()))
    for path, head, size in [
        ("large.json", b'{"format": 1,', 3 << 30),
        ("video.json", b"RIFF", 60 << 20),
        ("numba_lto_bundle.json", b"", 1 << 30),
        (store._path(name), b"", 1 << 30),
    ]:
        with open(path, "wb") as file:
            file.write(head)
            file.truncate(size)
    tracemalloc.start()
    try:
        with pytest.raises(numba_lto.SettingError, match="larger than 64 MiB"):
            recording.load("large.json")
        with pytest.raises(numba_lto.SettingError, match="does not start as one"):
            recording.load("video.json")
        with pytest.raises(numba_lto.CacheError, match="is not a bundle"):
            numba_lto.add_bundle(tmp_path)
        assert store.get(name) is None
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@posix_only
@pytest.mark.parametrize("words", [["cache", "info"], ["--help"], ["inspect", "gone.o"]])
def test_a_closed_pipe_ends_it_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "numba_lto", *words], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert done.stderr == b""


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "数.cu").write_text("// x")
    assert "\\u6570.cu" in command("inspect", "数.cu", PYTHONIOENCODING="cp1252").stdout


@posix_only
@pytest.mark.slow
def test_sigterm_ends_a_build_with_its_children_and_files(script, tmp_path):
    script.write_text("import tempfile, time; tempfile.mkdtemp(); open('ran', 'w'); time.sleep(99)")
    (tmp_path / "tmp").mkdir()
    words = [sys.executable, "-m", "numba_lto", "build", "app", "--arch", "sm_90", "-j1", "-o", "b"]
    process = psutil.Popen(words, env=os.environ | {"TMPDIR": str(tmp_path / "tmp")})
    wait_until((tmp_path / "ran").exists)
    children = process.children(recursive=True)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    wait_until(lambda: all(map(is_gone, children)))
    assert os.listdir(tmp_path / "tmp") == []


@pytest.mark.slow
def test_late_kernels_are_recorded_and_all_that_are_reported_are_bundled(script):
    script.write_text(f"""
import atexit, os, random, threading, numba_lto
from numba import cuda
def make(n):
    @cuda.jit
    def scale(a): a[0] *= n
    return scale
KERNELS = [make(n) for n in random.sample(range(2, 8), 6)]
@cuda.jit
def last(a): a[0] = 0
def build(*kernels):
    for kernel in kernels:
        numba_lto.build(kernel, {SIGNATURE!r}, "sm_90")
if __name__ == "__main__":
    atexit.register(build, last)
    threading.Thread(target=lambda: (threading.main_thread().join(), build(KERNELS[0]))).start()
""")
    command("run", "--record", "r.json", script)
    assert "Built 7 kernels" in command("build", "r.json", "-j", 2, "-o", "bundle").stdout
    use = "import app; app.build(app.last, *app.KERNELS); print(*app.numba_lto.stats().values())"
    assert python(use, NUMBA_LTO_BUNDLES="bundle", NUMBA_LTO_CACHE="off") == "0 0 0 0"
