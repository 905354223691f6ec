"""A program that libmathdx gives to NVRTC: its key, its compile and the files that it can read."""

import ctypes
import os
import re
from typing import Any

from ..cache import keys
from ..cxx import hazards
from ..pipeline.nvrtc_job import NVRTC_INTERNAL, header_list
from ..toolkit import libraries
from . import fetching

OUTPUTS = "LTOIR", "PTX", "ProgramLog"
_LARGE = 16 << 10
# NVRTC unpacks headers of its own into this new folder.
_UNPACK = re.compile(rb"--use-bundled-headers=(/.*/nvrtc_bundled_headers_\w{6})")
_QUOTED_INCLUDE = re.compile(rb'include(?:_next)?[\s(]*"([^"\n]+)"')
# Where a program defines no external symbol, its internal ones hold a checksum and the process ID.
_RANDOM_NAME = re.compile(rb"\d+(_INTERNAL|_GLOBAL__N_)_\w+?_cu_[0-9a-f]{8}_\d+")


class Program:
    def __init__(
        self, library: str, source: bytes, name: bytes, texts: list[int], names: list[bytes]
    ) -> None:
        """Note a program, with libmathdx's identity and the addresses of the headers' `texts`."""
        self._library, self._source, self._name, self._names = library, source, name, names
        # The headers take over 100 MiB. A small one could have been written for this program, so it
        # is copied and hashed. The large ones are part of the library, and stay where they are.
        length = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 3)(("strnlen", ctypes.CDLL(None)))
        self._texts = [ctypes.string_at(at) if length(at, _LARGE) < _LARGE else at for at in texts]
        self.outputs = dict.fromkeys(OUTPUTS, b"")

    def compile(self, options: list[bytes]) -> int:
        """Fill `outputs`, and return NVRTC's status."""
        plain = [option for option in options if not _UNPACK.fullmatch(option)]
        parts = {"libmathdx": self._library, "source": keys.digest(self._name, self._source)}
        small = (text if isinstance(text, bytes) else b"\0" for text in self._texts)
        headers = keys.digest(*self._names, *small, str(plain == options))
        subject, run = f"libmathdx {os.fsdecode(self._name)}", lambda: self._run_nvrtc(options)
        entry = fetching.fetch(subject, parts, plain, headers, run, _new_file)
        self.outputs = dict(zip(OUTPUTS, entry.blobs, strict=True))
        return entry.notes_as(fetching.Notes).status

    def _run_nvrtc(self, options: list[bytes]) -> fetching.Compiled:
        nvrtc, handle = libraries.load(libraries.find("nvrtc")), ctypes.c_void_p()
        headers = len(self._names), _array(self._texts), _array(self._names)
        status = nvrtc.nvrtcCreateProgram(ctypes.byref(handle), self._source, self._name, *headers)
        with header_list() as (listing_flags, listed):
            given = [*options, *map(os.fsencode, listing_flags)]
            status = status or nvrtc.nvrtcCompileProgram(handle, len(given), _array(given))
        blobs = [_output(nvrtc, handle, output) for output in OUTPUTS]
        nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))

        in_memory = dict(zip(self._names, self._texts, strict=True))
        own = tuple(match[1] + b"/" for match in map(_UNPACK.fullmatch, options) if match)
        read = {os.fsencode(name) for name in listed if not NVRTC_INTERNAL.fullmatch(name)}
        texts = {name: ctypes.string_at(in_memory[name]) for name in read & in_memory.keys()}
        # For a quoted name that is not in memory, NVRTC first looks under the current folder.
        absent = {
            os.fsdecode(os.path.join(os.path.dirname(includer), name))
            for includer, text in [(self._name, self._source), *texts.items()]
            for name in _QUOTED_INCLUDE.findall(text)
            if name not in in_memory
        }
        files = [os.fsdecode(name) for name in read - texts.keys() if not name.startswith(own)]
        repeatable = keys.digest(blobs[0], _RANDOM_NAME.sub(rb"\1", blobs[1]))
        notes = fetching.Notes(repeatable, status, sorted(absent))
        if files := [*files, *filter(os.path.isfile, absent)]:
            return blobs, notes, f"it can read {min(files)}"
        if status or not listed or hazards.is_unprovable(b"\n".join([self._source, *options])):
            return blobs, notes, "it failed, or what it reads is not known"
        return blobs, notes, None


def _new_file(notes: fetching.Notes) -> str | None:
    return next((f"{path} is new" for path in notes.absent if os.path.isfile(path)), None)


def _array(strings: list[Any]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(strings))(*strings)


def _output(nvrtc: ctypes.CDLL, handle: ctypes.c_void_p, name: str) -> bytes:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{name}Size"](handle, ctypes.byref(size))
    if buffer := ctypes.create_string_buffer(size.value):
        nvrtc[f"nvrtcGet{name}"](handle, buffer)
    return buffer.raw
