"""Fatbins, objects and archives, as nvcc, ld and ar really make them."""

import argparse
import os
import random
import re
import shutil
import struct
import subprocess
import tracemalloc
from pathlib import Path

import pytest
import zstandard
from numba import cuda
from support import KERNEL_SOURCE, build, calls_f, cubin, multiplies_by, source

import numba_lto
from numba_lto.binaries import archive, reader
from numba_lto.binaries.model import Arch, Kind
from numba_lto.cache import layers
from numba_lto.cli import inspect
from numba_lto.pipeline import inputs
from numba_lto.pipeline.link import runner
from numba_lto.pipeline.nvrtc_stage import compile_source
from numba_lto.pipeline.request import Input
from numba_lto.toolkit import libraries
from test_binary_generation import nvcc

needs_binutils = pytest.mark.skipif(
    not (shutil.which("ar") and shutil.which("ld")), reason="there is no ar or ld"
)


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def nvcc_says(option):
    return subprocess.run([nvcc.find(), option], capture_output=True, text=True).stdout


def gencode(*codes):
    return [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]


def refusal(*items, arch="sm_90", **options):
    with pytest.raises(numba_lto.LinkError) as caught:
        build(calls_f(*items, **options), arch=arch)
    return caught.value.message


@pytest.mark.parametrize("mode", ["size", "speed"])
def test_each_image_of_a_pack_is_seen(binaries, mode):
    if "--concat" not in nvcc_says("--help"):
        pytest.skip("this nvcc cannot pack images")
    codes = gencode("sm_80", "sm_90a", "compute_90a", "compute_100f")
    flags = ["--concat", f"--compress-mode={mode}", "-lineinfo", "-rdc=true", "-fatbin"]
    nvcc.run(binaries.source, *codes, *flags, "-o", "f.fatbin")
    found = reader.read(Path("f.fatbin").read_bytes()).codes
    assert sorted(str(code.arch) for code in found) == ["sm_100f", "sm_80", "sm_90a", "sm_90a"]
    assert all([symbol.name for symbol in reader.defined_symbols(c)] == ["f"] for c in found)
    assert multiplies_by(cubin("f.fatbin"), 111)
    assert "defined more than once" in refusal("f.fatbin", cuda.CUSource(source(3)))
    assert "has no code for sm_120" in refusal("f.fatbin", arch="sm_120")


@pytest.mark.parametrize("lto", [True, False])
def test_fatbins_in_a_row(binaries, lto):
    def joined(*names):
        units = [reader.read(binaries[name].read_bytes()).units[0] for name in names]
        return cuda.Fatbin(bytes(24).join(unit.data for unit in units), "row.fatbin")

    for last in "f.fatbin", "lto.fatbin":
        assert multiplies_by(cubin(joined("g.o", "sm_75.o", last), lto=lto), 111)
    duplicate = refusal(joined("g.o", "f.fatbin"), cuda.CUSource(source(3)), lto=lto)
    assert "f is defined more than once: in row.fatbin" in duplicate
    assert "defined more than once" in refusal(joined("f.fatbin", "f.o"), lto=lto)


def test_builds_for_several_gpus_in_a_row(binaries):
    nvcc.run(binaries.source, *gencode("compute_80"), "-rdc=true", "-fatbin", "-o", "80.fatbin")
    row = Path("80.fatbin").read_bytes() + binaries["f.fatbin"].read_bytes()
    assert multiplies_by(cubin(cuda.Fatbin(row)), 111)


def test_specific_ltoir_gives_way_to_ptx_that_fits(binaries):
    codes = gencode("lto_90a", "compute_90")
    nvcc.run(binaries.source, *codes, "-rdc=true", "-fatbin", "-o", "f.fatbin")
    assert multiplies_by(build(calls_f("f.fatbin", lto=False), arch="sm_100").cubin, 111)


def test_a_damaged_cubin_beside_ltoir_is_named(binaries):
    ltoir, code = (binaries[name].read_bytes() for name in ("f.ltoir", "f.cubin"))
    entries = b"".join(
        struct.pack("<H2xIQ12xI32x", kind, 64, len(image), 90) + image
        for kind, image in [(8, ltoir), (2, code[:-200])]
    )
    Path("f.fatbin").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)
    assert "f.fatbin is cut short" in refusal("f.fatbin", lto=False)


def bsd_archive(*paths):
    members = [path.name.encode().ljust(24, b"\0") + path.read_bytes() for path in paths]
    return archive.MAGIC + b"".join(
        f"{'#1/24':48}{len(body):<10}`\n".encode() + body + b"\n" * (len(body) % 2)
        for body in members
    )


def pack(how, f, g):
    """Put the objects f and g in one file, with f where nvJitLink is least likely to look."""
    for old in Path().glob("*.a"):
        old.unlink()
    if how == "ld -r":
        run("ld", "-r", g, f, "-o", "all.o")
        return Path("all.o")
    if how == "bsd":
        Path("all.a").write_bytes(bsd_archive(g, f))
    elif how == "after text":
        Path("README").write_text("odd")
        run("ar", "rc", "all.a", g, "README", f)
    elif " in " in how:
        inner, outer = how.split(" in ")
        run("ar", inner, "a rather long name.a", g, f)
        run("ar", outer, "all.a", "a rather long name.a")
    else:
        run("ar", how, "all.a", g, f)
    return Path("all.a")


PACKINGS = [
    *("rc", "rcS", "rcT", "rc in rcT", "rcT in rcT", "rc in rc", "bsd", "after text", "ld -r")
]


@needs_binutils
@pytest.mark.parametrize("how", PACKINGS)
def test_each_kind_of_archive(binaries, how):
    assert multiplies_by(cubin(pack(how, binaries["f.o"], binaries["g.o"])), 111)


@needs_binutils
def test_members_keep_their_names(binaries):
    path = pack("rc in rcT", binaries["no_rdc.o"], binaries["g.o"])
    assert "all.a (no_rdc.o) was built without -rdc" in refusal(path)


def test_inspect_agrees_with_the_link(binaries, capsys):
    members = [binaries[name].read_bytes() for name in ("sm_75.o", "f.o")]
    Path("f.a").write_bytes(archive.write(members))
    assert multiplies_by(cubin("f.a"), 111)
    assert inspect.main(argparse.Namespace(files=["f.a"], arch="sm_90")) == 0
    assert "for sm_90: links with" in capsys.readouterr().out


def test_nesting_has_a_limit(binaries):
    data = binaries["f.o"].read_bytes()
    for _ in range(8):
        data = archive.write([data])
    assert multiplies_by(cubin(cuda.Archive(data)), 111)
    assert "nested more than 8 deep" in refusal(cuda.Archive(archive.write([data])))
    Path("loop.a").write_bytes(archive.THIN_MAGIC + f"{'loop.a/':48}{68:<10}`\n".encode())
    assert "nested more than 8 deep" in refusal("loop.a")


def fatbin_of_size(size):
    packed = zstandard.compress(b".version 8.0\n.target sm_80\n").ljust(64, b"\0")
    entry = struct.pack("<H2xIQI4xHHI8xQ8xQ", 1, 64, 64, 64, 0, 8, 80, 0x8011, size) + packed
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry


@pytest.mark.parametrize(
    ("name", "head", "size", "cause"),
    [
        ("a.fatbin", fatbin_of_size(1500 << 20), 0, "unpacks to more than 512 MiB"),
        ("a.a", archive.write([fatbin_of_size(500 << 20)] * 5), 0, "larger than 2 GiB, or unpacks"),
        ("a.a", archive.THIN_MAGIC + f"{'a.o/':48}{1 << 30:<10}`\n".encode() * 3, 0, "2 GiB"),
        ("a.o", b"", 1 << 30, "does not look like object"),
        ("a.cubin", b"\x89HDF\r\n", 1 << 30, "does not look like cubin"),
        ("a.ptx", b"x,y\n" * 99, 1 << 30, "does not look like PTX"),
        ("a.cu", b"\x1f\x8b\x08", 1 << 30, "does not look like CUDA C++"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_take_little_memory(f_cu, name, head, size, cause):
    cubin(f_cu)
    Path(name).write_bytes(head)
    os.truncate(name, max(size, len(head)))
    tracemalloc.start()
    try:
        message = refusal(f_cu, name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert name in message and cause in message
    assert peak < 32 << 20


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--varied-inputs")))


def bare_nvjitlink_links(path, number):
    """With none of the checks, and in a worker only so that a crash does no harm."""
    caller = compile_source(
        Input("k.cu", Kind.SOURCE, KERNEL_SOURCE.encode()),
        numba_lto.Linker(cc=(7, 5))._request(),
        layers.current(),
    ).code
    items = [caller, Input("f", inputs.kind_by_extension(path.name), path.read_bytes())]
    arch = f"-arch={Arch(number).specific}"
    results = (runner.run(libraries.backend(), items, [arch, *o], "k") for o in ([], ["-lto"]))
    return any(result.output and multiplies_by(result.output, 111) for result in results)


@needs_binutils
def test_varied_inputs_against_bare_nvjitlink(binaries, seed):
    choose = random.Random(seed)
    known = nvcc_says("--list-gpu-code").split()
    numbers = [n for n in (75, 80, 86, 89, 90, 100, 103, 120, 121) if f"sm_{n}" in known]

    def some_code():
        number = choose.choice(numbers)
        suffixes = ["", *["a"] * (number >= 90), *["f"] * (number >= 100 and 103 in numbers)]
        return (
            number,
            f"{choose.choice(['sm', 'compute', 'lto'])}_{number}{choose.choice(suffixes)}",
        )

    codes = dict(some_code() for _ in range(choose.randint(1, 3)))
    styles = [[], ["--no-compress"], ["-Xfatbin=-compress-all"], ["-lineinfo"]]
    extras = [["--compress-mode=speed"], ["--compress-mode=size"], ["--concat"], ["--concat"]]
    usage = nvcc_says("--help")
    style = choose.choice(styles + [e for e in extras if e[0].partition("=")[0] in usage])
    rdc = choose.random() < 0.9 or any(code.startswith("lto") for code in codes.values())
    how = choose.choice(["fatbin", "object"] * 3 + PACKINGS)
    unit = Path("f.fatbin" if how == "fatbin" else "f.o")
    print(codes, style, rdc, how)

    def make(*flags):
        output = ["-fatbin" if how == "fatbin" else "-c", "-o", unit]
        nvcc.run(binaries.source, *style, *flags, *output)
        return pack(how, unit, binaries["g.o" if rdc else "host.o"]) if how in PACKINGS else unit

    path = make(*gencode(*codes.values()), *["-rdc=true"] * rdc)
    refused = None
    for number in {choose.choice([*codes]), *choose.sample(numbers, 2)}:
        kernel = calls_f(path, lto=choose.random() < 0.5)
        try:
            assert multiplies_by(build(kernel, arch=f"sm_{number}").cubin, 111)
        except numba_lto.LinkError as error:
            assert not bare_nvjitlink_links(unit, number), (number, error)
            assert (f"has no code for sm_{number}" if rdc else "without -rdc") in error.message
            if rdc:
                refused = kernel, number, re.search(r"`(-gencode [^`]*)`", error.message)[1]
    if refused:
        kernel, number, flag = refused
        make("-rdc=true", *flag.split())
        assert multiplies_by(build(kernel, arch=f"sm_{number}").cubin, 111)
