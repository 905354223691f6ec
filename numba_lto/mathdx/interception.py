"""While Python calls libmathdx, point the library's imports of NVRTC at callbacks of ours."""

import ctypes
import functools
import mmap
import signal
import sys
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_void_p
from typing import Any

from cuda import pathfinder

from ..binaries import elf
from ..binaries.model import Malformed
from ..errors import Error
from ..process import activity, forks, interrupts
from ..toolkit import libraries
from .programs import OUTPUTS, Program

_INTERNAL_ERROR = 11
_LEFT_TO_NVRTC = "DestroyProgram Version GetErrorString GetNumSupportedArchs GetSupportedArchs"
_WORDS, _STRINGS = POINTER(c_void_p), POINTER(c_char_p)
_SIGNALS = signal.valid_signals()
_turn = forks.lock(forks.SHORT_WAIT)  # Threads lose nothing, since NVRTC has such a lock too.


class _Library:
    """The loaded libmathdx. One call into it makes, compiles and drops its programs."""

    _caller: int | None = None

    def __init__(self) -> None:
        """Find the slots that hold NVRTC's addresses. Raise if anything is not as expected."""
        if sys.platform != "linux":
            raise ValueError("only its build for Linux is understood")
        path = pathfinder.load_nvidia_dynamic_lib("mathdx").abs_path
        base = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value  # link_map.l_addr
        with open(path, "rb") as file:
            image: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if ctypes.string_at(base, 1024) != image[:1024]:  # The build ID lies there.
            raise ValueError(f"{path} has changed since it was loaded")
        self._identity, self._slots = libraries.identify(path), []
        self._nvrtc = libraries.load(libraries.find("nvrtc"))
        answers: dict[str, tuple[Any, ...]] = {
            "CreateProgram": (self._create, _WORDS, c_char_p, c_char_p, c_int, _WORDS, _STRINGS),
            "CompileProgram": (self._compile, c_void_p, c_int, _STRINGS),
        }
        for output in OUTPUTS:
            answers[f"Get{output}"] = functools.partial(self._get, output), c_void_p, c_void_p
            answers[f"Get{output}Size"] = functools.partial(self._size, output), c_void_p, _WORDS
        for name, offset in elf.imports(image):
            if name.startswith("nvrtc") and name[5:] not in _LEFT_TO_NVRTC.split():
                slot = c_void_p.from_address(base + offset)
                real = ctypes.cast(self._nvrtc[name], c_void_p).value
                if name[5:] not in answers or slot.value != real:
                    raise ValueError(f"its {name} is not known, or is not that of our NVRTC")
                page = c_void_p((base + offset) & -mmap.PAGESIZE)
                if ctypes.CDLL(None).mprotect(page, 1, mmap.PROT_READ | mmap.PROT_WRITE):
                    raise ValueError("its table of imports cannot be written")
                self._slots.append((slot, real, self._callback(name, *answers.pop(name[5:]))))
        if answers:
            raise ValueError(f"it does not import nvrtc{min(answers)}")

    def call(self, function: Callable[[], Any]) -> Any:
        if self._caller == threading.get_ident():  # A finalizer has run inside a callback.
            return function()
        self._programs: dict[int, Program] = {}
        self._errors: list[BaseException] = []
        # A handler that raised as a callback starts would leave the library with a made-up answer.
        with interrupts.handlers_deferred(_SIGNALS):
            try:
                self._caller = threading.get_ident()
                for slot, _, callback in self._slots:
                    slot.value = callback.value
                return function()
            finally:
                for slot, real, _ in self._slots:
                    slot.value = real
                self._caller = None
                if self._errors:
                    raise self._errors[0] from None

    def _callback(self, name: str, answer: Callable[..., int], *types: Any) -> c_void_p:
        signature = ctypes.CFUNCTYPE(c_int, *types)

        def callback(*arguments: Any) -> Any:
            if threading.get_ident() != self._caller:
                return signature((name, self._nvrtc))(*arguments)
            try:
                return answer(*arguments)
            except BaseException as error:  # It cannot pass through the library.
                self._errors.append(error)
                return _INTERNAL_ERROR

        return ctypes.cast(signature(callback), c_void_p)  # The address keeps it alive.

    def _create(self, handle: Any, source: bytes, name: bytes, count: int, *lists: Any) -> Any:
        # Making the real program would copy all of the headers, so an empty one lends its handle.
        status = self._nvrtc.nvrtcCreateProgram(handle, b"#error", name, 0, None, None)
        texts, names = (items[:count] for items in lists)
        self._programs[handle[0]] = Program(self._identity, source, name, texts, names)
        return status

    def _compile(self, handle: int, count: int, options: Any) -> int:
        return self._programs[handle].compile(options[:count])

    def _size(self, output: str, handle: int, size: Any) -> int:
        size[0] = len(self._programs[handle].outputs[output])
        return 0

    def _get(self, output: str, handle: int, buffer: int) -> int:
        data = self._programs[handle].outputs[output]
        ctypes.memmove(buffer, data, len(data))
        return 0


@functools.cache
def _library() -> _Library | None:
    try:
        return _Library()
    except (ValueError, OSError, RuntimeError, AttributeError, Malformed, Error) as why:
        activity.logger.info("libmathdx is left alone, so its compiles are not cached: %s", why)
        return None


def run(function: Callable[[], Any]) -> Any:
    """Call a function of libmathdx, and answer its compiles from the cache."""
    with _turn:
        library = _library()
        return library.call(function) if library else function()
