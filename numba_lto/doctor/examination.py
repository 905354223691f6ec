"""The examination: what is installed, what is wrong with it, and a trial build."""

import dataclasses
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .. import settings
from .._version import __version__
from ..binaries.model import Arch, Version
from ..cache import layers
from ..errors import Error
from ..host import switch
from ..host.activation import Activation
from ..host.mlir.activation import ACTIVATION as MLIR
from ..host.numba_cuda.activation import ACTIVATION as NUMBA_CUDA
from ..kernels import routes
from ..toolkit import libraries, remedies
from . import components
from .components import Component

_TRIAL_SOURCE = """#include <cuda/std/type_traits>
extern "C" __device__ int numba_lto_twice(float* result, float x) { *result = 2 * x; return 0; }
"""
_OPTIONAL = {"cudadevrt": "cooperative groups", "crt": "<mma.h>"}
Problem = tuple[str, str]
"""What is wrong, and its fix."""


def examine() -> dict[str, Any]:
    problems: list[Problem] = []
    try:
        settings.current()
    except Error as error:
        problems.append((str(error), "Correct or unset the variable."))
        settings.fix(settings.Settings())
    remote = _try_remote(problems)
    settings.fix(dataclasses.replace(settings.current(), cache="off", bundles=()))  # tools must run
    driver, gpus = libraries.driver_version(), components.gpus()
    arch = Arch(gpus[0][1] if gpus else 90)
    found: list[Component] = []
    trial = second_trial = None
    if _can_hook(NUMBA_CUDA, problems):
        found = components.find_all()
        problems += _problems(found, driver)
        has_cudadevrt = any(part.key == "cudadevrt" and part.path for part in found)
        trial = _try_build(NUMBA_CUDA, arch, problems, syncs=has_cudadevrt)
    if importlib.util.find_spec("numba_cuda_mlir") and _can_hook(MLIR, problems):
        second_trial = _try_build(MLIR, arch, problems, syncs=False)
    if not any(os.path.isfile(os.path.join(path, "numba_lto.pth")) for path in sys.path):
        what = f"numba_lto.pth is not installed, so {settings.SWITCH} alone does nothing."
        problems.append((what, "Install numba_lto with pip, and without --target."))
    return {
        "numba_lto": __version__,
        "driver": driver and str(driver),
        "gpus": [{"name": name, "arch": f"sm_{number}"} for name, number in gpus],
        "components": [dataclasses.asdict(component) for component in found],
        "remote": remote,
        "trial": trial,
        "mlir": second_trial,
        "problems": [{"problem": what, "fix": fix} for what, fix in problems],
        "ok": not problems,
    }


def lines(report: dict[str, Any]) -> Iterator[str]:
    """Put what `examine` has found into words."""
    rows = [
        ("numba_lto", report["numba_lto"]),
        ("driver", report["driver"] or "none (kernels can be built, but not launched)"),
        ("GPU", ", ".join(f"{gpu['name']} ({gpu['arch']})" for gpu in report["gpus"]) or "none"),
    ]
    for part in report["components"]:
        where = f"{part['version'] or '?':9} {part['origin'] or '':7}{part['path']}"
        rows.append((part["name"], where if part["path"] else "missing"))
        rows += (("", f"shadows {other}") for other in part["shadows"])
    rows += ("remote cache", report["remote"]), ("mlir kernel", report["mlir"])
    yield from (f"{name:14}{text}" for name, text in rows if text)
    yield f"{'trial kernel':14}{report['trial'] or 'not built'}\n"
    yield from (f"PROBLEM: {p['problem']}\n    Fix: {p['fix']}" for p in report["problems"])
    yield "Verdict: " + ("all is well." if report["ok"] else f"{len(report['problems'])} to mend.")


def _can_hook(host: Activation, problems: list[Problem]) -> bool:
    try:
        obstacle = host.obstacle()
    except Exception as error:
        is_skewed = re.search("cuda.core|cuda.bindings", traceback.format_exc())
        package = "cuda-core<1.3" if is_skewed else host.patches.needs.requirement
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        obstacle = f'It cannot be imported ({cause}). Try: pip install "{package}"'
    if obstacle:
        problems.append((f"numba_lto cannot hook into {host.name}.", obstacle))
    return not obstacle


def _try_remote(problems: list[Problem]) -> str | None:
    chosen, remote = settings.current(), layers.remote()
    if remote is None:
        return chosen.remote and "not used, because NUMBA_LTO_CACHE is off"
    if problem := remote.try_out():
        problems.append(problem)
        return f"{remote.files} does not work"
    return f"{remote.files} can be read" + ("" if chosen.remote_read_only else " and written")


def _problems(found: list[Component], driver: Version | None) -> Iterator[Problem]:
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
            command = remedies.install_command(package, major, beside, version)
            yield f"{part.name}: {state}.{use}", command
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


def _try_build(host: Activation, arch: Arch, problems: list[Problem], syncs: bool) -> str | None:
    def trial(values: list[float]) -> None:
        values[0] = twice(values[1])
        if syncs:
            cuda.cg.this_grid().sync()

    try:
        switch.enable()
        cuda = sys.modules[host.package]
        twice = cuda.declare_device("numba_lto_twice", "float32(float32)")
        kernel = cuda.jit(link=[cuda.CUSource(_TRIAL_SOURCE, "trial.cu")])(trial)
        size = len(routes.build(kernel, "void(float32[::1])", str(arch)).cubin)
        return f"built for {arch} with {libraries.backend()}: {size} bytes"
    except Exception as error:
        if not problems:  # any of those may be the cause
            fix = f"See the message above, or reinstall: {libraries.INSTALL_TOOLKIT}"
            problems.append((f"A trial kernel of {host.name} did not build: {error}", fix))
        return None
