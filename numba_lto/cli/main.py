"""Parse the command line. Each command's module is imported only when it is used."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from .. import __version__, settings
from ..errors import Error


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

    doctor = commands.add_parser(
        "doctor", help="check the CUDA libraries, and say how to mend them"
    )
    doctor.add_argument("--json", action="store_true")

    inspect = commands.add_parser("inspect", help="show what linker inputs hold")
    inspect.add_argument("files", nargs="+", metavar="FILE")
    inspect.add_argument("--arch", help="also say whether each would link for this, such as sm_90")

    cache = commands.add_parser("cache", help="manage the cache")
    cache.add_argument("action", choices=["info", "clear", "prune"])
    cache.add_argument("--size", type=_size, help="prune to this, not to NUMBA_LTO_CACHE_SIZE")

    build = commands.add_parser("build", help="build kernels into a bundle, with no GPU")
    build.add_argument("targets", nargs="*", metavar="MODULE[:KERNEL]")
    build.add_argument("--signature", action="append", default=[], metavar="SIG")
    build.add_argument("--recording", action="append", default=[], metavar="FILE")
    build.add_argument("--arch", action="append", default=[], help="such as sm_90; can be repeated")
    build.add_argument(
        "-j", "--jobs", type=_positive, metavar="N", help="default: the usable cores"
    )
    build.add_argument("-o", "--output", required=True, metavar="DIR")

    run = commands.add_parser("run", help="run a program with numba_lto on")
    run.add_argument("--record", metavar="FILE", help="save its kernels and signatures for build")
    run.add_argument("--profile", action="store_true", help="print where compile time went")
    run.add_argument("--trace", metavar="FILE", help="write a timeline for Perfetto")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    command = importlib.import_module(f"{__package__}.{arguments.command}")
    if arguments.command == "run":
        return int(command.main(arguments))  # the program's own errors keep their tracebacks
    try:
        return int(command.main(arguments))
    except (Error, OSError) as error:
        print(f"numba-lto: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
