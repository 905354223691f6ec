"""One process of ``numba-lto build``. All shards list the same jobs, and each claims some."""

import gc
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from .. import activity
from ..errors import Error, SettingError


def main(shared: str, index: str) -> None:
    plan = json.loads(Path(shared, "plan").read_text())
    sys.path[:1] = plan["path"]
    result: dict[str, Any] = {"built": 0, "notes": [], "failures": []}
    try:
        _build(plan, shared, result)
    except Error as error:
        result["failures"].append(str(error))
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    Path(shared, f"result{index}").write_text(json.dumps(result))
    gc.freeze()  # collecting Numba's objects on the way out takes half a second


def _build(plan: dict[str, Any], shared: str, result: dict[str, Any]) -> None:
    from ..host import offline, switch

    if misfit := switch.misfit():
        raise SettingError(f"Nothing can be built: {misfit}")
    from ..host import discovery, targets

    architectures = list(dict.fromkeys(map(targets.requested, plan["architectures"])))
    finder = discovery.Discovery()
    jobs = [job for target in plan["targets"] for job in finder.named(target, plan["signatures"])]
    for kernel in plan["recorded"]:
        try:
            jobs += finder.recorded(kernel["module"], kernel["kernel"], kernel["signature"])
        except SettingError as error:
            result["failures"].append(str(error))
    covered = {job.name for job in jobs}
    skipped = [name for name in finder.skipped if name not in covered]
    result["notes"] += [f"{name} is skipped: no signature fits it." for name in skipped]
    if not jobs:
        raise SettingError("There is nothing to build. Give signatures with --signature.")

    def note_if_unproven(report: activity.KernelReport) -> None:
        for step in report.steps:
            if step.miss and step.miss.startswith("cannot be proven"):
                tool = f"NVRTC for {step.subject}" if step.stage == "nvrtc" else "Numba's front end"
                result["notes"].append(f"{report.name} still needs {tool}: {step.miss}")

    activity.listeners.append(note_if_unproven)
    warnings.filterwarnings("error", "numba_lto cannot write")
    work = [(job, arch) for arch in architectures for job in dict.fromkeys(jobs)]
    for number, (job, arch) in enumerate(work):
        if _claim(shared, number):
            try:
                offline.build(job.kernel, job.argtypes, str(arch))
                result["built"] += 1
            except Exception as error:
                result["failures"].append(f"{job} for {arch} failed: {error}")


def _claim(shared: str, number: int) -> bool:
    try:
        os.mkdir(os.path.join(shared, str(number)))
    except FileExistsError:
        return False
    return True
