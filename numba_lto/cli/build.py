"""``numba-lto build``."""

import argparse
import gc
import signal
import time

from ..bundles import bundling
from ..bundles.drafting import Drafting
from ..errors import Error
from . import outputs


class _Terminated(KeyboardInterrupt):
    """Stops the build. Unlike `SystemExit`, it is not taken for a module's own wish to stop."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated(number)


def main(arguments: argparse.Namespace) -> int:
    started = time.perf_counter()
    files = [*arguments.recording, *(t for t in arguments.targets if t.lower().endswith(".json"))]
    targets = [target for target in arguments.targets if target not in files]
    plan = bundling.plan(targets, arguments.signature, files, arguments.arch)
    for name in "SIGTERM", "SIGHUP":  # leave through the clean-up, as for Ctrl-C
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _terminate)
    output = outputs.bundle_folder("-o", arguments.output)
    drafting = Drafting(output, [], is_portable=arguments.portable)
    try:
        bundling.build(plan, drafting, arguments.jobs)
    except _Terminated as stop:
        return 128 + int(stop.args[0])
    except Error as error:
        drafting.draft.tell("failure", str(error))
    finally:
        built, failures = drafting.finish(" ".join(targets), outputs.say)
    failed = f", {failures} failed" if failures else ""
    print(f"Built {built} kernels into {output} in {time.perf_counter() - started:.1f} s{failed}")
    gc.freeze()  # collecting Numba's objects on the way out takes half a second
    return 1 if failed else 0
