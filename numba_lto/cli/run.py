"""``numba-lto run``: a program, run as Python would run it, and the reports on its kernels."""

import argparse
import atexit
import contextlib
import itertools
import os
import sys
import types
from collections.abc import Sequence

from .. import settings
from ..bundles import recording
from ..errors import Error, SettingError
from ..process import activity
from . import profile
from .outputs import OutputFile


def main(arguments: argparse.Namespace) -> int:
    script = arguments.script
    reports: list[activity.KernelReport] = []
    try:  # now, and not after the program has run for an hour
        settings.current()
        files = _output_files(arguments, reports)
        source = _read_script(script, files)
    except (Error, OSError) as error:
        _say(f"numba-lto: {error}")
        return 2

    # The variable, not enable(): the program may configure Numba before it imports it.
    os.environ[settings.SWITCH] = "1"
    if arguments.profile or arguments.trace:
        activity.listeners.append(reports.append)
    # This runs after the program's threads have ended, and after its own exit handlers.
    atexit.register(_finish, os.getpid(), files, reports if arguments.profile else None)
    sys.argv = [script, *arguments.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    return _run_as_main(os.path.abspath(script), source)


def _output_files(
    arguments: argparse.Namespace, reports: Sequence[activity.KernelReport]
) -> list[OutputFile]:
    files = []
    if arguments.record is not None:
        path = os.path.abspath(arguments.record)
        recorder = recording.Recorder(path, arguments.script)
        activity.listeners.append(recorder.note)
        files.append(
            OutputFile("--record", path, "recording", recording.is_recording, recorder.text)
        )
    if arguments.trace is not None:
        path = os.path.abspath(arguments.trace)
        files.append(
            OutputFile(
                "--trace", path, "timeline", profile.is_trace, lambda: profile.trace(reports)
            )
        )
    for file in files:
        file.check()
    return files


def _read_script(script: str, files: Sequence[OutputFile]) -> bytes:
    if not os.path.isfile(script):
        raise SettingError(f"{script} not found")
    uses = [("the script", script), *((file.option, file.path) for file in files)]
    for (use, path), (other_use, other) in itertools.combinations(uses, 2):
        is_device = os.path.exists(path) and not os.path.isfile(path)
        if os.path.realpath(path) == os.path.realpath(other) and not is_device:
            raise SettingError(f"{use} and {other_use} both name {other}. Give each its own file.")
    with open(script, "rb") as source:
        return source.read()


def _run_as_main(path: str, source: bytes) -> int:
    # runpy would change sys.argv[0], and take __main__ away while the program's threads still run.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        assert error.__traceback__
        frames = error.__traceback__.tb_next  # only the program's own
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _finish(
    process: int, files: Sequence[OutputFile], profiled: Sequence[activity.KernelReport] | None
) -> None:
    if os.getpid() != process:  # a forked child comes through here too
        return
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()  # a report may go to the same place
    failed = False
    for file in files:
        try:
            file.write()
        except (Error, OSError) as error:
            _say(f"numba-lto: {error}")
            failed = True
    if profiled is not None:
        _say(profile.table(profiled))
    if failed:
        os._exit(1)  # the only way for an exit handler to set the status


def _say(text: str) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)
