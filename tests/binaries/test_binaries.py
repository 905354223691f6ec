import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from parsing import read_everything

from numba_lto.binaries import archive, reader, text
from numba_lto.binaries.model import Arch, Kind, Malformed
from numba_lto.host.numba_cuda import targets
from numba_lto.toolkit import libraries
from test_binary_generation.generate import KINDS

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
BINARY = [*KINDS[1:], "compressed.fatbin"]


@pytest.mark.parametrize(
    ("name", "kind", "codes"),
    [
        ("f.ptx", Kind.PTX, {(Kind.PTX, 90)}),
        ("f.cubin", Kind.CUBIN, {(Kind.CUBIN, 90)}),
        ("older.ltoir", Kind.LTOIR, {(Kind.LTOIR, 75)}),
        ("multi.fatbin", Kind.FATBIN, {(Kind.CUBIN, 75), (Kind.CUBIN, 90), (Kind.LTOIR, 90)}),
        ("f.o", Kind.OBJECT, {(Kind.CUBIN, 90)}),
        ("mixed.a", Kind.ARCHIVE, {(Kind.CUBIN, 90), (Kind.LTOIR, 90)}),
        ("host.o", Kind.OBJECT, set()),
    ],
)
def test_kinds_and_architectures(binaries, name, kind, codes):
    contents = reader.read(binaries[name].read_bytes())
    assert contents.kind is kind and contents.understood
    assert {(code.kind, code.arch.number) for code in contents.codes} == codes


def test_the_installed_cudadevrt_shows_its_release():
    with open(targets.TOOLKIT.cudadevrt_path(), "rb") as file:
        codes = reader.read(file.read()).codes
    cubin = reader.examine(next(c for c in codes if (c.kind, c.arch) == (Kind.CUBIN, Arch(90))))
    assert cubin.exact and cubin.toolkit == libraries.nvrtc_version()
    assert "cudaCGSynchronize" in [symbol.name for symbol in reader.defined_symbols(cubin)]


@pytest.mark.parametrize("name", BINARY)
@settings(seeded, max_examples=150)
@given(data=st.data())
def test_mutations_are_read_or_called_malformed(binaries, name, data):
    sample = bytearray(binaries[name].read_bytes())
    place = st.integers(0, len(sample) - 1) | st.integers(0, 128)
    patches = st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, bytes(8)])
    for offset, patch in data.draw(st.lists(st.tuples(place, patches), max_size=6)):
        sample[offset : offset + len(patch)] = patch
    assert read_everything(bytes(sample[: data.draw(st.none() | place)])) in ("read", "malformed")


@pytest.mark.parametrize("name", ["f.cubin", "f.fatbin", "f.o", "f.a", "compressed.fatbin"])
def test_every_cut_shows(binaries, name):
    sample = binaries[name].read_bytes()
    for size in range(24, len(sample) - 1, 7):
        assert read_everything(sample[:size]) == "malformed", size


@seeded
@given(st.lists(st.binary(max_size=9), max_size=5))
def test_archives_round_trip(bodies):
    assert [member.data for member in archive.members(archive.write(bodies))] == bodies


@seeded
@given(
    st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"])),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_encodings_agree(words, encoding, line_end):
    clean = f"// a\n// {words}\n"
    assert text.to_utf8(clean.replace("\n", line_end).encode(encoding)) == clean.encode()


def test_an_entry_that_would_unpack_past_2_gib(binaries):
    sample = bytearray(binaries["compressed.fatbin"].read_bytes())
    struct.pack_into("<Q", sample, 16 + 0x38, 3 << 30)
    with pytest.raises(Malformed, match="2 GiB"):
        reader.read(bytes(sample))
