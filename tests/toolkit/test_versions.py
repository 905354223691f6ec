"""Version skew. data/version_skew.csv holds the outcomes of 652 links between real releases."""

import csv
import dataclasses
import re
import struct

import lz4.block
from support import ROOT, python, with_preamble

import numba_lto
from numba_lto.binaries import archive, releases
from numba_lto.binaries.model import Arch, Kind, Version
from numba_lto.pipeline import inputs
from numba_lto.pipeline.link import checks
from numba_lto.toolkit import libraries

with (ROOT / "tests" / "data" / "version_skew.csv").open() as table:
    ROWS = list(csv.DictReader(table))


def version(text):
    return Version(*map(int, text.split(".")[:2]))


def elf(machine, sections, abi=b"\0\0", elf_version=1, flags=0):
    names = b"\0" + b"".join(name + b"\0" for name in (b".shstrtab", *sections))
    body, headers = b"", [bytes(64)]
    for name, data in {b".shstrtab": names, **sections}.items():
        kind = 3 if data is names else 1
        headers.append(
            struct.pack("<IIQQQQ24x", names.index(name), kind, 0, 0, 64 + len(body), len(data))
        )
        body += data
    identity = b"\x7fELF\2\1\1" + abi
    fields = (1, machine, elf_version, 0, 0, 64 + len(body), flags, 64, 0, 0, 64, len(headers), 1)
    return struct.pack("<16sHHIQQQIHHHHHH", identity, *fields) + body + b"".join(headers)


def sample(kind, producer, arch):
    """The headers that this release writes, as docs/binary-formats.md has them."""
    release = next(r for r in releases._RELEASES if r.toolkit == producer)
    if producer.major == 12 and arch < 100:
        cubin = elf(190, {}, b"\x33\x07", producer.major * 10 + producer.minor, arch)
    else:
        cubin = elf(
            190, {b".note.nv.tkinfo": b"release %d.%d" % producer}, b"\x41\x08", 1, arch << 8
        )
    ptx = f".version {release.ptx_isa}\n.target sm_{arch}\n".encode()
    ltoir = b"\xed\x43\x4e\x7f" + bytes([*release.container, *release.nvvm_ir])
    ltoir += struct.pack("<4xH2xIIHHI", 24, 32, 36, 1, arch * 10, 0) + b"payload"
    container, _, inside = ("archive-sass" if kind == "cudadevrt" else kind).partition("-")
    if container in ("cubin", "ptx", "ltoir"):
        return {"cubin": cubin, "ptx": ptx, "ltoir": ltoir}[container]
    number, image, (major, minor), flags = {
        "sass": (2, cubin, (1, 7), 0x2000),
        "ptx": (1, ptx, release.ptx_isa, 0x2000),
        "lto": (8, ltoir, release.container, 0x12000),
    }[inside]
    packed = lz4.block.compress(image, store_size=False)
    fields = (number, 64, len(packed), len(packed), minor, major, arch, flags, len(image))
    entry = struct.pack("<H2xIQI4xHHI8xQ8xQ", *fields) + packed
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    host_object = elf(62, {b"__nv_relfatbin": fatbin})
    return {"fatbin": fatbin, "object": host_object, "archive": archive.write([host_object])}[
        container
    ]


def verdict(kind, producer, linker, arch=80, builtin=False):
    item = inputs.from_bytes(sample(kind, producer, arch), Kind.OBJECT, "input")
    item = dataclasses.replace(item, builtin=builtin)
    backend = libraries.Backend(linker, libraries.Library("nvJitLink", "/lib/nvJitLink.so", ""))
    try:
        return checks.check(item, Arch(arch), backend)
    except numba_lto.VersionMismatchError as error:
        return error


def test_the_rule_matches_every_measured_link():
    assert len(ROWS) == 652
    for row in ROWS:
        producer, linker = version(row["producer"]), version(row["linker"])
        found = verdict(row["kind"], producer, linker, int(row["arch"][3:]))
        is_refused, links = isinstance(found, Exception), row["outcome"] == "links"
        if is_refused and links:  # a newer major's sm_80 cubin links only by chance
            assert (row["relation"], row["arch"]) == ("newer major", "sm_80"), row
            assert row["kind"] in ("cubin", "cudadevrt") or row["kind"].endswith("-sass"), row
        elif not is_refused and not links:  # compressed LTO-IR hides its minor version
            assert row["relation"] == "newer minor" and row["kind"].endswith("-lto"), row


def test_cudadevrt_from_12_6_is_told_from_12_5():
    assert not isinstance(verdict("cudadevrt", Version(12, 5), Version(12, 5)), Exception)
    message = str(verdict("cudadevrt", Version(12, 6), Version(12, 5)))
    assert "CUDA 12.6" in message and "nvJitLink 12.5 (/lib/nvJitLink.so)" in message
    assert 'pip install "nvidia-nvjitlink-cu12>=12.6,<13"' in message


def test_the_cudadevrt_of_another_toolkit_is_no_reason_to_leave_cuda_12():
    message = str(verdict("cudadevrt", Version(13, 0), Version(12, 8), builtin=True))
    assert '"nvidia-cuda-runtime-cu12>=12.9" "nvidia-nvjitlink-cu12>=12.9"' in message
    assert "CUDA_HOME" in message and "cu13" not in message


def test_ltoir_from_an_older_major_version_warns():
    assert "does not promise" in verdict("ltoir-nvrtc", Version(12, 9), Version(13, 0)).warning


def test_a_really_newer_cudadevrt_is_refused_and_nothing_hangs(skewed):
    library = skewed / "nvidia" / "cu13" / "lib"
    preload = f"""
import ctypes
ctypes.CDLL("{library}/libnvJitLink.so.13"), ctypes.CDLL("{library}/libnvvm.so.4")
"""
    code = with_preamble("""
        from concurrent.futures import ThreadPoolExecutor
        @cuda.jit
        def syncs(a):
            cuda.cg.this_grid().sync()
        try:
            build(syncs)
        except numba_lto.VersionMismatchError as error:
            print(error, numba_lto.stats()["link"])
        from_ptx = cuda.jit(lto=False)(lambda a: None)
        print(ThreadPoolExecutor().submit(build, from_ptx).result().cubin[:4])
    """)
    output = python(preload + code, PYTHONPATH=str(skewed))
    # In a conda environment numba-cuda takes conda's archive, and not the wheel's.
    newer = re.search(r"/libcudadevrt\.a is from CUDA (13\.[1-9])", output)[1]
    assert f"nvJitLink 13.0 ({library}/libnvJitLink.so.13)" in output
    assert output.endswith(f"""pip install "nvidia-nvjitlink>={newer},<14" 0\nb'\\x7fELF'""")
