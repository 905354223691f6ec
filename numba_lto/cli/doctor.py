"""``numba-lto doctor``."""

import argparse
import json
from typing import Any

from ..doctor.examination import examine


def main(arguments: argparse.Namespace) -> int:
    report = examine()
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["ok"] else 1


def _print(report: dict[str, Any]) -> None:
    gpus = ", ".join(f"{gpu['name']} ({gpu['arch']})" for gpu in report["gpus"])
    print(f"{'numba_lto':14}{report['numba_lto']}")
    print(f"{'driver':14}{report['driver'] or 'none (kernels can be built, but not launched)'}")
    print(f"{'GPU':14}{gpus or 'none'}")
    for part in report["components"]:
        where = f"{part['version'] or '?':9} {part['origin'] or '':7}{part['path']}"
        print(f"{part['name']:14}{where if part['path'] else 'missing'}")
        for other in part["shadows"]:
            print(f"{'':14}shadows {other}")
    if report["remote"]:
        print(f"{'remote cache':14}{report['remote']}")
    if report["mlir"]:
        print(f"{'mlir kernel':14}{report['mlir']}")
    print(f"{'trial kernel':14}{report['trial'] or 'not built'}\n")
    for problem in report["problems"]:
        print(f"PROBLEM: {problem['problem']}\n    Fix: {problem['fix']}")
    count = len(report["problems"])
    print("Verdict: all is well." if report["ok"] else f"Verdict: {count} to mend.")
