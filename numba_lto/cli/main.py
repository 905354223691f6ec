"""The command line and its short commands. Each imports what it needs only when it is used."""

import argparse
import gc
import io
import json
import os
import signal
import sys
import time
from collections.abc import Sequence

from .. import settings
from .._version import __version__
from ..errors import Error
from . import on_termination, say

_RUN_OPTIONS_WITH_VALUES = ("--record", "--trace", "--bundle", "--arch")


def _size(text: str) -> int:
    try:
        return settings.parse_size(text)
    except ValueError as fix:
        raise argparse.ArgumentTypeError(f"{text!r}: {fix}") from None


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r}: use a whole number, 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="numba-lto")
    parser.add_argument("--version", action="version", version=f"numba_lto {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    doctor = commands.add_parser("doctor", help="check the CUDA libraries, and say what to mend")
    doctor.add_argument("--json", action="store_true")

    inspect = commands.add_parser("inspect", help="show what linker inputs or bundles hold")
    inspect.add_argument("files", nargs="+", metavar="FILE")
    inspect.add_argument("--arch", help="also say whether each would link for this, such as sm_90")

    cache = commands.add_parser("cache", help="manage the cache")
    cache.add_argument("action", choices=["info", "clear", "prune"])
    cache.add_argument("--size", type=_size, help="prune to this, not to NUMBA_LTO_CACHE_SIZE")

    build = commands.add_parser("build", help="build kernels into a bundle, with no GPU")
    build.add_argument("targets", nargs="*", metavar="MODULE[:KERNEL]")
    build.add_argument("--signature", action="append", default=[], metavar="SIG")
    build.add_argument("--recording", action="append", default=[], metavar="FILE")
    build.add_argument("-j", "--jobs", type=_positive, metavar="N", help="default: all cores")
    build.add_argument("-o", "--output", required=True, metavar="DIR")

    run = commands.add_parser("run", help="run a program with numba_lto on")
    run.add_argument("--record", metavar="FILE", help="save its kernels and signatures for build")
    run.add_argument("--profile", action="store_true", help="print where compile time went")
    run.add_argument("--trace", metavar="FILE", help="write a timeline for Perfetto")
    run.add_argument("--bundle", metavar="DIR", help="save all that it compiles or finds")
    run.add_argument("-m", dest="is_module", action="store_true", help="the script is a module")
    run.add_argument("script")
    run.add_argument("arguments", nargs="*")
    for each in build, run:
        each.add_argument("--arch", action="append", default=[], help="such as sm_90; repeatable")
        each.add_argument("--portable", action="store_true", help="serve other environments too")
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    """Parse the command line. What follows a script is kept from argparse, which drops ``--``."""
    end = len(words)
    if words and words[0] == "run":
        end = 1
        while end < len(words) and words[end].startswith("-") and words[end - 1] != "--":
            has_value = any(option.startswith(words[end]) for option in _RUN_OPTIONS_WITH_VALUES)
            end += 2 if has_value and words[end] != "--" else 1
        end += 1
    arguments = _parser().parse_args(words[:end])
    arguments.arguments = words[end:]
    return arguments


def _build(arguments: argparse.Namespace) -> int:
    from ..bundles.bundling import Plan
    from ..bundles.drafting import Drafting

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)  # SystemExit would pass for a module's own wish to stop

    started = time.perf_counter()
    plan = Plan(arguments.targets, arguments.signature, arguments.recording, arguments.arch)
    on_termination(interrupt)
    drafting = Drafting("-o", arguments.output, [], is_portable=arguments.portable)
    try:
        plan.build(drafting.draft, arguments.jobs)
    except Error as error:
        drafting.draft.tell("failure", str(error))
    finally:
        built, failures = drafting.finish(" ".join(plan.targets), say)
    failed = f", {failures} failed" if failures else ""
    seconds = time.perf_counter() - started
    print(f"Built {built} kernels into {drafting.bundle.root} in {seconds:.1f} s{failed}")
    gc.freeze()  # collecting Numba's objects on the way out takes half a second
    return 1 if failed else 0


def _cache(arguments: argparse.Namespace) -> int:
    from ..cache import entry, folder

    def total(files: Sequence[folder.StoredFile]) -> str:
        return f"{len(files)} entries, {sum(file.size for file in files) / (1 << 20):.1f} MiB"

    store, chosen = folder.user_store(), settings.current()
    if arguments.action == "info":
        print(f"folder   {store.root}")
        print(f"format   {entry.FORMAT}")
        print(f"mode     {chosen.cache}")
        print(f"holds    {total(store.files())}")
        print(f"limit    {chosen.cache_size / (1 << 20):.1f} MiB")
    else:
        size = chosen.cache_size if arguments.size is None else arguments.size
        deleted = store.prune(0 if arguments.action == "clear" else size)
        print(f"Deleted {total(deleted)} from {store.root}")
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from ..doctor import examination

    report = examination.examine()
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(examination.lines(report)))
    return 0 if report["ok"] else 1


def _inspect(arguments: argparse.Namespace) -> int:
    from . import inspect

    return inspect.main(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] == "run":
        from . import run

        return run.main(_parse(words))  # the streams and the errors are the program's
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            arguments = _parse(words)
            commands = {"build": _build, "cache": _cache, "doctor": _doctor, "inspect": _inspect}
            return commands[arguments.command](arguments)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BrokenPipeError:
        for stream in filter(None, (sys.stdout, sys.stderr)):  # Python flushes them at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141
    except KeyboardInterrupt as stop:
        return 128 + int(stop.args[0] if stop.args else signal.SIGINT)
    except (Error, OSError) as error:
        say(f"numba-lto: {error}")
        return 1
