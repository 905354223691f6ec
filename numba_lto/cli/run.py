import argparse
import os
import sys
import types

from .. import activity, settings
from . import profile
from .recording import Recorder


def main(arguments: argparse.Namespace) -> int:
    script = arguments.script
    # Found now, not after the program has run for an hour.
    outputs = [os.path.abspath(path) for path in (arguments.record, arguments.trace) if path]
    problems = [f"{script} not found"] if not os.path.isfile(script) else []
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
        _run_as_main(os.path.abspath(script))
    finally:
        if os.getpid() == process:  # a forked child comes through here too
            if recorder:
                recorder.save()
            if arguments.trace:
                profile.write_trace(outputs[-1], reports)
            if arguments.profile:
                print(profile.table(reports), file=sys.stderr)
    return 0


def _run_as_main(path: str) -> None:
    # runpy would change sys.argv[0], and take __main__ away while the program's threads still run.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
