"""The main function of a worker process."""

import os
import pickle
import sys
import threading
import time
import traceback
from typing import IO

from ...errors import Error, WorkerError
from . import protocol

# The tools recurse deeply, and a thread's default stack is as small as 128 KiB on some systems.
STACK_SIZE = 64 << 20


def serve() -> None:
    # Whatever the tools print must not reach the pipe. The parent collects our stderr.
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    replies.write(protocol.READY)
    try:
        if sys.platform != "win32":
            threading.Thread(target=_follow, args=(os.getppid(),), daemon=True).start()
        threading.stack_size(STACK_SIZE)
        with open(0, "rb", buffering=0) as requests:
            while True:
                # Each job gets a fresh thread, because nvJitLink's thread-local state from one
                # link can crash the next. This thread stays free to see the pipe close.
                message = protocol.receive(requests)
                threading.Thread(target=_run, args=(message, replies), daemon=True).start()
    except EOFError:
        os._exit(0)
    except RuntimeError:
        os._exit(protocol.OUT_OF_THREADS)


def _follow(parent: int) -> None:
    # A process that the parent forked outside Python can keep the pipe open.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _run(message: bytearray, replies: IO[bytes]) -> None:
    try:
        protocol.send(replies, pickle.loads(message)())
    except Error as error:
        protocol.send(replies, error)
    except BaseException:
        protocol.send(replies, WorkerError("A worker failed.", traceback.format_exc()))
