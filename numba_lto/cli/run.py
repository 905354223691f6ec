import argparse
import os
import runpy
import sys

from .. import activity, settings
from . import profile
from .recording import Recorder


def main(arguments: argparse.Namespace) -> int:
    script = arguments.script
    # Found now, not after the program has run for an hour.
    outputs = [os.path.abspath(path) for path in (arguments.record, arguments.trace) if path]
    problems = [f"{script} not found"] if not os.path.exists(script) else []
    problems += [
        f"{path} cannot be written: its folder is missing or read-only"
        for path in outputs
        if not os.access(os.path.dirname(path), os.W_OK)
    ]
    if problems:
        print(f"numba-lto: {problems[0]}", file=sys.stderr)
        return 2

    # The variable, not enable(): the program may configure Numba before it imports it.
    os.environ[settings.SWITCH] = "1"
    reports: list[activity.KernelReport] = []
    if arguments.profile or arguments.trace:
        activity.listeners.append(reports.append)
    recorder = Recorder(arguments.record, script) if arguments.record else None
    if recorder:
        activity.listeners.append(recorder.note)
    sys.argv = [script, *arguments.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    process = os.getpid()
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    finally:
        if os.getpid() == process:  # a forked child comes through here too
            if recorder:
                recorder.save()
            if arguments.trace:
                profile.write_trace(outputs[-1], reports)
            if arguments.profile:
                print(profile.table(reports), file=sys.stderr)
    return 0
