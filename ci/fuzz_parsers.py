"""Coverage-guided fuzzing of the binary parsers: fuzz_parsers.py [SECONDS]. It needs atheris."""

import shutil
import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

with atheris.instrument_imports(include=["numba_lto.binaries", "numba_lto.toolkit.rules"]):
    from parsing import read_everything

    from numba_lto.binaries import text
from test_binary_generation.generate import KINDS, Binaries  # noqa: E402


def one_input(data):
    read_everything(data)
    text.to_utf8(data)


with tempfile.TemporaryDirectory() as folder:
    binaries, corpus = Binaries(Path(folder, "built")), Path(folder, "corpus")
    corpus.mkdir()
    for name in *KINDS, "compressed.fatbin", "no_rdc.o":
        shutil.copy(binaries[name], corpus)
    seconds = sys.argv[1] if sys.argv[1:] else 600
    limits = [f"-max_total_time={seconds}", "-rss_limit_mb=512", "-timeout=5", "-max_len=32768"]
    atheris.Setup([sys.argv[0], str(corpus), *limits], one_input)
    atheris.Fuzz()
