import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from .. import __version__, settings
from ..binaries.model import Arch, Version
from ..errors import Error
from ..host import switch
from ..toolchain import libraries, remedies
from . import components
from .components import Component

_OPTIONAL = {"cudadevrt": "cooperative groups", "crt": "<mma.h>"}


def main(arguments: argparse.Namespace) -> int:
    report = _examine()
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["ok"] else 1


def _examine() -> dict[str, Any]:
    problems: list[dict[str, str]] = []
    try:
        settings.current()
    except Error as error:
        problems.append({"problem": str(error), "fix": "Correct or unset the variable."})
        for variable in settings.VARIABLES:
            os.environ.pop(variable, None)
    os.environ["NUMBA_LTO_CACHE"] = "off"  # the trial must really run the tools
    os.environ.pop("NUMBA_LTO_BUNDLES", None)
    driver, gpus = libraries.driver_version(), components.gpus()
    found: list[Component] = []
    trial = None
    if misfit := switch.misfit():
        problems.append({"problem": "numba_lto cannot hook into numba-cuda.", "fix": misfit})
    else:
        found = components.find_all()
        problems += [{"problem": what, "fix": fix} for what, fix in _problems(found, driver)]
        try:
            trial = _build_trial(gpus, found)
        except Exception as error:
            if not problems:
                fix = f"See the message above, or reinstall: {libraries.INSTALL_TOOLKIT}"
                problems.append({"problem": f"A trial kernel did not build: {error}", "fix": fix})
    if not any(os.path.isfile(os.path.join(path, "numba_lto.pth")) for path in sys.path):
        what = f"numba_lto.pth is not installed, so {settings.SWITCH} alone does nothing."
        problems.append(
            {"problem": what, "fix": "Install numba_lto with pip, and without --target."}
        )
    return {
        "numba_lto": __version__,
        "driver": driver and str(driver),
        "gpus": [{"name": name, "arch": f"sm_{number}"} for name, number in gpus],
        "components": [dataclasses.asdict(component) for component in found],
        "trial": trial,
        "problems": problems,
        "ok": not problems,
    }


def _problems(found: list[Component], driver: Version | None) -> Iterator[tuple[str, str]]:
    from cuda import bindings

    parts = {component.key: component for component in found}
    linker = parts["nvJitLink"]
    major = int(bindings.__version__.split(".")[0])
    beside = next((component.path for component in found if component.path), None)
    for part in found:
        if part.path is None or part.error or (part is linker and not part.version):
            state = f"cannot be read ({part.error})" if part.error else "missing or too old"
            use = f" Needed for {_OPTIONAL[part.key]}." if part.key in _OPTIONAL else ""
            package = "nvvm" if part.key == "libdevice" else part.key
            version = f">={linker.version or major},<{major + 1}" if package != "cccl" else ""
            yield (
                f"{part.name}: {state}.{use}",
                remedies.install_command(package, major, beside, version),
            )
    if linker.release and linker.path:
        producers = [parts[key] for key in ("nvvm", "nvrtc", "cudadevrt")]
        newest = max(filter(None, [linker.release, *(part.release for part in producers)]))
        for part in producers:
            if part.release and part.release > linker.release:
                yield (
                    f"{part.name} {part.version} is newer than nvJitLink {linker.version}, "
                    "which cannot link its code.",
                    remedies.upgrade_nvjitlink(newest, linker.release, linker.path),
                )
        if driver and linker.release.major > driver.major:
            yield (
                f"The driver supports CUDA {driver}, and cannot load code from nvJitLink "
                f"{linker.version}.",
                f"Upgrade the driver, or: {remedies.install_toolkit(driver.major)}",
            )


def _build_trial(gpus: list[tuple[str, int]], found: list[Component]) -> str:
    from ..host import installation

    switch.enable()
    arch = Arch(gpus[0][1] if gpus else 90)
    has_cudadevrt = any(part.key == "cudadevrt" and part.path for part in found)
    size = installation.build_trial_kernel(arch, cooperative=has_cudadevrt)
    return f"built for {arch} with {libraries.backend()}: {size} bytes"


def _print(report: dict[str, Any]) -> None:
    gpus = ", ".join(f"{gpu['name']} ({gpu['arch']})" for gpu in report["gpus"])
    print(f"{'numba_lto':14}{report['numba_lto']}")
    print(f"{'driver':14}{report['driver'] or 'none (kernels can be built, but not launched)'}")
    print(f"{'GPU':14}{gpus or 'none'}")
    for part in report["components"]:
        where = (
            f"{part['version'] or '?':9} {part['origin']:7}{part['path']}"
            if part["path"]
            else "missing"
        )
        print(f"{part['name']:14}{where}")
        for other in part["shadows"]:
            print(f"{'':14}shadows {other}")
    print(f"{'trial kernel':14}{report['trial'] or 'not built'}\n")
    for problem in report["problems"]:
        print(f"PROBLEM: {problem['problem']}\n    Fix: {problem['fix']}")
    count = len(report["problems"])
    print("Verdict: all is well." if report["ok"] else f"Verdict: {count} to mend.")
