"""Change each thing that the front end reads. A cached build must always equal an uncached one."""

import json
import random

import front_end_reads
import pytest
from support import posix_only, python

from numba_lto.toolkit import libraries

pytestmark = [pytest.mark.slow, posix_only]

# Each build has a process of its own, since registrations cannot be taken back.
BUILD_EACH = """
import hashlib, json, os, runpy, sys, traceback
import numba_lto
numba_lto.enable()
cuda = __import__(sys.argv[2] + '.cuda').cuda
def build(kernel, signature="void(float32[::1])", arch="sm_90", **options):
    return numba_lto.build(cuda.jit(**options)(kernel), signature, arch).cubin
if sys.argv[1] == "loaded":
    build(lambda a: None)
import filelock, numba_lto.kernels.building
for path, text, mode in json.load(open("steps.json")):
    with open(path, "w") as file:
        file.write(text)
    os.utime(path, (1e9, 1e9))  # older toolkits put this time into the line table
    if os.fork() == 0:
        os.environ["NUMBA_LTO_CACHE"] = mode
        try:
            names = runpy.run_path(path, run_name="program")
            cubin = build(names["kernel"], names["SIGNATURE"], names["ARCH"], **names["OPTIONS"])
            result = hashlib.sha256(cubin).hexdigest(), not any(numba_lto.stats().values())
        except Exception:
            result = traceback.format_exc()[-1500:], None
        print(json.dumps(result), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize(
    ("programs", "state", "must_hit"),
    [
        ("PROVEN", "loaded", True),
        ("EXTENDED", "loaded", False),
        ("PURE_EXTENSIONS", "loaded", True),
        ("IMPURE_EXTENSIONS", "loaded", False),
        ("BEFORE_ANY_COMPILE", "fresh", False),
        pytest.param("MLIR_PROVEN", "loaded", True, marks=pytest.mark.long),
        ("MLIR_IMPURE", "loaded", False),
    ],
)
def test_cached_builds_match_uncached_ones(tmp_path, programs, state, must_hit):
    chance, host, head = random.Random(programs), "numba", front_end_reads.HEAD
    if programs.startswith("MLIR"):
        host, head = "numba_cuda_mlir", front_end_reads.MLIR_HEAD
        pytest.importorskip(host)
    programs = getattr(front_end_reads, programs)
    if libraries.nvrtc_version() < (13, 2):  # an earlier NVVM may crash on that debug information
        programs = {name: text for name, text in programs.items() if "DEBUG_POLY" not in text}
    steps = []
    for number, program in enumerate(programs.values()):
        # An extension that is there first may keep its kernel from being stored at all.
        old, new = chance.sample("01", 2) if must_hit else "01"
        for version, mode in (old, "on"), (new, "on"), (new, "off"), (old, "on"):
            text = (head + program).replace("$V", version)
            steps.append([f"program{number}.py", text, mode])
    (tmp_path / "steps.json").write_text(json.dumps(steps))
    printed = python(BUILD_EACH, state, host, NUMBA_LTO_WORKERS="0", PYTHONWARNINGS="ignore")
    results = [json.loads(line) for line in printed.splitlines()]
    assert len(results) == len(steps)
    faults = {}
    for number, name in enumerate(programs):
        first, cached, uncached, again = runs = results[4 * number : 4 * number + 4]
        if errors := [text for text, is_hit in runs if is_hit is None]:
            faults[name] = errors[0]
        elif first[0] == uncached[0]:
            faults[name] = "the edit changes nothing"
        elif cached[0] != uncached[0] or again[0] != first[0]:
            faults[name] = "stale"
        elif must_hit and not again[1]:
            faults[name] = "no hit"
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
