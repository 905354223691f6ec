"""``numba-lto run``: a program, run as Python would run it, and the reports on its kernels."""

import argparse
import atexit
import contextlib
import functools
import itertools
import os
import runpy
import sys
import types
from collections.abc import Sequence

from .. import settings
from ..bundles import recording
from ..bundles.drafting import Drafting
from ..cache.keys import digest
from ..errors import Error, SettingError
from ..process import activity
from ..toolkit import architectures
from . import outputs, profile
from .outputs import OutputFile, say


def main(arguments: argparse.Namespace) -> int:
    script, is_module = arguments.script, arguments.is_module
    reports: list[activity.KernelReport] = []
    try:  # now, and not after the program has run for an hour
        settings.current()
        files = _output_files(arguments, reports)
        source = None if is_module else _read_script(script)
        drafting = _start_bundle(arguments)
    except (Error, OSError) as error:
        say(f"numba-lto: {error}")
        return 2

    # The variable, not enable(): the program may configure Numba before it imports it.
    os.environ[settings.SWITCH] = "1"
    if arguments.profile or arguments.trace:
        activity.listeners.append(reports.append)
    # This runs after the program's threads have ended, and after its own exit handlers.
    atexit.register(_finish, os.getpid(), arguments, files, reports, drafting)
    sys.argv = [script, *arguments.arguments]
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    return _run_as_main(script, source)


def _start_bundle(arguments: argparse.Namespace) -> Drafting | None:
    if arguments.bundle is None:
        if arguments.arch or arguments.portable:
            raise SettingError("--arch and --portable describe a bundle. Add --bundle DIR.")
        return None
    archs = [*{str(architectures.requested(arch)): None for arch in arguments.arch}]
    folder = outputs.bundle_folder("--bundle", arguments.bundle)
    drafting = Drafting(folder, archs, is_portable=arguments.portable)
    if settings.current().cache in ("off", "content"):  # a bundle needs both tiers
        cache = os.path.join(drafting.scratch, "cache")
        os.environ.update(NUMBA_LTO_CACHE="on", NUMBA_LTO_CACHE_DIR=cache, NUMBA_LTO_REMOTE="")
    return drafting


def _output_files(
    arguments: argparse.Namespace, reports: Sequence[activity.KernelReport]
) -> list[OutputFile]:
    files = []
    if arguments.record is not None:
        path = os.path.abspath(arguments.record)
        recorder = recording.Recorder(path, arguments.script)  # a module's folder is this one
        activity.listeners.append(recorder.note)
        kind = "recording", recording.is_recording
        files.append(OutputFile("--record", path, *kind, recorder.text))
    if arguments.trace is not None:
        path, text = os.path.abspath(arguments.trace), functools.partial(profile.trace, reports)
        files.append(OutputFile("--trace", path, "timeline", profile.is_trace, text))
    for file in files:
        file.check()
    uses = [(file.option, file.path) for file in files]
    uses += [("the script", arguments.script)] * (not arguments.is_module)
    uses += [("--bundle", arguments.bundle)] * bool(arguments.bundle)
    for (use, path), (other_use, other) in itertools.combinations(uses, 2):
        is_device = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
        if os.path.realpath(path) == os.path.realpath(other) and not is_device:
            raise SettingError(f"{use} and {other_use} both name {other}. Give each its own file.")
    return files


def _read_script(script: str) -> bytes:
    if not os.path.isfile(script):
        raise SettingError(f"{script} not found")
    with open(script, "rb") as source:
        return source.read()


def _run_as_main(script: str, source: bytes | None) -> int:
    """Run a script, or without `source` a module."""
    # runpy's public functions take __main__ away while the program's threads still run.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if source is None:
            vars(runpy)["_run_module_as_main"](script)  # this is what ``python -m`` calls
        else:
            module.__file__ = os.path.abspath(script)
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        assert error.__traceback__
        frames = error.__traceback__.tb_next  # only the program's own
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _finish(
    process: int,
    arguments: argparse.Namespace,
    files: Sequence[OutputFile],
    reports: Sequence[activity.KernelReport],
    drafting: Drafting | None,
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
            say(f"numba-lto: {error}")
            failed = True
    if arguments.profile:
        say(profile.table(reports))
    if drafting:  # the program's arguments may hold paths or secrets
        command = f"{os.path.basename(arguments.script)} {digest(*arguments.arguments)[:8]}"
        count, failures = drafting.finish(command, say)
        say(f"numba-lto: Saved {count} kernels into {arguments.bundle}")
        failed |= failures > 0
    if failed:
        os._exit(1)  # the only way for an exit handler to set the status
