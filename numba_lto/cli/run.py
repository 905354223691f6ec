"""``numba-lto run``: a program, run as Python would run it, and the reports on its kernels."""

import argparse
import atexit
import contextlib
import functools
import os
import runpy
import signal
import subprocess
import sys
import types
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import settings
from ..bundles import recording
from ..bundles.drafting import Drafting, has_contents
from ..cache.keys import digest
from ..errors import Error, SettingError
from ..process import activity
from ..toolkit import architectures
from . import on_termination, profile, say

_IS_WATCHED = "_NUMBA_LTO_WATCHED"
Reports = Sequence[activity.KernelReport]


class _Output(NamedTuple):
    """A file that the command writes. It replaces only one of its own kind."""

    option: str
    path: str
    kind: str
    is_of_kind: Callable[[str], bool]
    text: Callable[[Reports], str]

    def check(self) -> None:
        option, path = self.option, self.path
        if os.path.isdir(path):
            raise SettingError(f"{option} {path} is a folder. Name a file.")
        if has_contents(path) and not self.is_of_kind(path):
            raise SettingError(
                f"{option} would replace {path}, which is not a {self.kind}. "
                f"Give `{option} FILE` the name of a new file, or delete that one."
            )
        folder = os.path.dirname(os.path.realpath(path)) + os.sep
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise SettingError(f"{path} is read-only, or its folder is missing or read-only.")


def main(arguments: argparse.Namespace) -> int:
    script, is_module = arguments.script, arguments.is_module
    try:  # now, and not after the program has run for an hour
        settings.current()
        outputs = _outputs(arguments)
        if not (is_module or (os.path.isfile(script) and os.access(script, os.R_OK))):
            raise SettingError(f"{script} not found, or it cannot be read")
        if arguments.bundle is None and (arguments.arch or arguments.portable):
            raise SettingError("--arch and --portable describe a bundle. Add --bundle DIR.")
        if arguments.bundle is not None and not os.environ.pop(_IS_WATCHED, ""):
            return _make_bundle(arguments)
    except (Error, OSError) as error:
        say(f"numba-lto: {error}")
        return 2

    # The variable, not enable(): the program may configure Numba before it imports it.
    os.environ[settings.SWITCH] = "1"
    if outputs or arguments.profile:
        reports: list[activity.KernelReport] = []
        activity.listeners.append(reports.append)
        # This runs after the program's threads have ended, and after its own exit handlers.
        atexit.register(_report, os.getpid(), outputs, reports, arguments.profile)
    sys.argv = [script, *arguments.arguments]
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    return _run_as_main(script, is_module=is_module)


def _outputs(arguments: argparse.Namespace) -> list[_Output]:
    outputs = []
    if arguments.record is not None:
        path = os.path.abspath(arguments.record)
        folder = os.path.dirname(os.path.abspath(arguments.script))  # a module's is this one
        text = functools.partial(recording.text, path, folder, say)
        outputs.append(_Output("--record", path, "recording", recording.is_recording, text))
    if arguments.trace is not None:
        path = os.path.abspath(arguments.trace)
        outputs.append(_Output("--trace", path, "timeline", profile.is_trace, profile.trace))
    for output in outputs:
        output.check()
    places = {os.path.realpath(output.path) for output in outputs}
    if len(places) < len(outputs) and (os.path.isfile(path) or not os.path.exists(path)):
        raise SettingError(f"--record and --trace both name {path}. Give each its own file.")
    return outputs


def _make_bundle(arguments: argparse.Namespace) -> int:
    """Run this command again as a child, so that the bundle is written however that ends."""
    archs = [*{str(architectures.requested(arch)): None for arch in arguments.arch}]
    drafting = Drafting("--bundle", arguments.bundle, archs, is_portable=arguments.portable)
    variables = os.environ | {_IS_WATCHED: "1"}
    if settings.current().cache in ("off", "content"):  # a bundle needs both tiers
        cache = os.path.join(drafting.draft.folder, "cache")
        variables.update(NUMBA_LTO_CACHE="on", NUMBA_LTO_CACHE_DIR=cache, NUMBA_LTO_REMOTE="")
    program = subprocess.Popen([sys.executable, *sys.orig_argv[1:]], env=variables, close_fds=False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the program too
    on_termination(lambda number, _: program.send_signal(number))
    status = program.wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The program's arguments may hold paths or secrets.
    command = f"{os.path.basename(arguments.script)} {digest(*arguments.arguments)[:8]}"
    count, failures = drafting.finish(command, say, may_replace=status == 0)
    say(f"numba-lto: Saved {count} kernels into {arguments.bundle}")
    return 128 - status if status < 0 else status or int(failures > 0)


def _run_as_main(script: str, *, is_module: bool) -> int:
    # runpy's public functions take __main__ away while the program's threads still run.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if is_module:
            vars(runpy)["_run_module_as_main"](script)  # this is what ``python -m`` calls
        else:
            module.__file__ = os.path.abspath(script)
            with open(script, "rb") as source:
                code = compile(source.read(), module.__file__, "exec", dont_inherit=True)
            exec(code, vars(module))
    except Exception as error:
        assert error.__traceback__
        frames = error.__traceback__.tb_next  # only the program's own
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _report(process: int, outputs: Sequence[_Output], reports: Reports, has_profile: bool) -> None:
    if os.getpid() != process:  # a forked child comes through here too
        return
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()  # a report may go to the same place
    failed = False
    for output in outputs:
        try:
            output.check()  # the program may have put a file of its own there
            with contextlib.suppress(BrokenPipeError), open(output.path, "wb") as file:
                file.write(output.text(reports).encode())
        except (Error, OSError) as error:
            say(f"numba-lto: {output.path} was not written: {error}")
            failed = True
    if has_profile:
        say(profile.table(reports))
    if failed:
        os._exit(1)  # the only way for an exit handler to set the status
