"""Run a host's own tests on numba_lto, and on stock those that did not pass. Needs a GPU.

It also needs pytest-xdist, pytest-benchmark, filecheck, cffi and ml_dtypes. It fails if a test that
passes on stock does not pass on numba_lto, unless upstream_differences.toml gives the reason, or if
few kernels used the source tier. `warm` and `verify` need `empty` before them.

numba-cuda's tests are in its wheel. For numba-cuda-mlir, give `--mlir` the `tests` folder of a
checkout.
"""

import argparse
import collections
import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from numba import cuda

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from test_binary_generation.generate import SOURCES, Binaries  # noqa: E402

# "empty" also fills the source tier, so that "warm" launches what was stored there.
MODES = {"empty": "on", "warm": "on", "verify": "verify"}
_BINARIES = {
    **{
        f".{extension}": f"f.{extension}"
        for extension in ("a", "cubin", "cu", "fatbin", "o", "ptx")
    },
    ".ltoir": "f.ltoir",
    "_multi.fatbin": "multi.fatbin",
}


def make_binaries(folder):
    major, minor = cuda.get_current_device().compute_capability
    for stem, source in ("test_device_functions", "add_from_numba"), ("nrt_extern", "uses_nrt"):
        binaries = Binaries(folder / source, major * 10 + minor, SOURCES / f"{source}.cu")
        with ThreadPoolExecutor() as threads:
            built = threads.map(binaries.__getitem__, _BINARIES.values())
        for suffix, path in zip(_BINARIES, built, strict=True):
            shutil.copy(path, folder / f"{stem}{suffix}")


def run(mode, scratch, report, pytest_arguments, mlir_tests):
    """Return why the front end ran, for each kernel that the tests' own processes built."""
    tally = Path(tempfile.mkdtemp(dir=scratch))
    environment = os.environ | {
        "FRONT_END_TALLY": str(tally),
        "SETTLED_TESTS": str(scratch / "settled.json"),
        "NUMBA_CUDA_ENABLE_PYNVJITLINK": "1" if mode in MODES else "",
        "NUMBA_LTO_CACHE": MODES.get(mode, ""),
        "NUMBA_LTO_CACHE_DIR": str(scratch / "cache"),
        "NUMBA_LTO_WORKERS": "2",  # pytest-xdist already fills the cores
        "NUMBA_CUDA_TEST_BIN_DIR": str(scratch),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
    }
    tests = ["--pyargs", "numba.cuda.tests", "-o", "consider_namespace_packages=true"]
    if mlir_tests:
        tests, environment["HOST"] = [mlir_tests, "--rootdir", mlir_tests.parent], "mlir"
    command = [
        *(sys.executable, "-m", "pytest", *tests, "-p", "upstream_plugin"),
        *("-n", "auto", "--dist", "loadscope"),
        *("--benchmark-disable", "-p", "no:cacheprovider", "-q", f"--junitxml={report}"),
        *pytest_arguments,
    ]
    report.unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run(command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL, timeout=3600)
    print(f"{mode} took {time.perf_counter() - start:.0f} s", flush=True)
    return [reason for path in tally.iterdir() for reason in json.loads(path.read_text())]


def used_source_tier(mode, reasons):
    """Without this check, a mode that fell back for every kernel would pass unnoticed."""
    unproven = sum(cause == "UNPROVABLE" for cause, _ in reasons)
    found = sum(cause in ("HIT", "VERIFIED") for cause, _ in reasons)
    print(f"  source tier: {len(reasons)} kernels, {found} found, {unproven} cannot be proven")
    causes = (
        re.sub(r"^.* is (?=an? |not )| \(.*", "", text) for c, text in reasons if c == "UNPROVABLE"
    )
    for cause, count in collections.Counter(causes).most_common(8):
        print(f"    {count}: {cause}")
    covered = len(reasons) - unproven if mode == "empty" else found
    if covered <= 0.8 * len(reasons):
        print("  TOO FEW KERNELS USED THE SOURCE TIER")
        return False
    return True


def outcomes(report):
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname').rpartition('tests.')[2]}.{case.get('name')}"
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            found[name] = "failed"
        else:
            found.setdefault(name, "skipped" if "skipped" in tags else "passed")
    return found


def compare(results):
    allowed = tomllib.loads((HERE / "upstream_differences.toml").read_text())["difference"]
    stock = results["stock"]
    unexplained = 0
    for mode, found in results.items():
        print(f"{mode}: {dict(sorted(collections.Counter(found.values()).items()))}")
        explained = collections.Counter()
        for name in sorted(stock):
            if stock[name] == "passed" and found.get(name) != "passed":
                reasons = [
                    entry["reason"]
                    for entry in allowed
                    if any(fnmatch.fnmatch(name, pattern) for pattern in entry["tests"])
                ]
                explained.update(reasons[:1])
                if not reasons:
                    print(f"  REGRESSION {name}: {found.get(name, 'missing')}")
                    unexplained += 1
        for reason, count in explained.items():
            print(f"  {count} differ: {reason}")
    print(f"{unexplained} unexplained regressions")
    return unexplained == 0 and "passed" in stock.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--reports", type=Path, help="keep the JUnit files here")
    parser.add_argument("--mlir", type=lambda text: Path(text).resolve(), metavar="TESTS")
    arguments, pytest_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as root:
        scratch = Path(root)
        reports = (arguments.reports or scratch).resolve()
        reports.mkdir(parents=True, exist_ok=True)
        if not arguments.mlir:
            make_binaries(scratch)

        def results_of(mode):
            report = reports / f"{mode}.xml"
            reasons = run(mode, scratch, report, pytest_arguments, arguments.mlir)
            return outcomes(report), reasons

        is_meaningful, results = True, {}
        for mode in arguments.modes:
            results[mode], reasons = results_of(mode)
            is_meaningful &= used_source_tier(mode, reasons)
        passed = [{n for n in found if found[n] == "passed"} for found in results.values()]
        (scratch / "settled.json").write_text(json.dumps([*set.intersection(*passed)]))
        agree = compare(results | {"stock": results_of("stock")[0]})
        return 0 if agree and is_meaningful else 1


if __name__ == "__main__":
    sys.exit(main())
