"""pynvjitlink's object interface."""

import enum
import os
import weakref
from collections.abc import Callable
from typing import TypeVar

from ..errors import Error
from . import _nvjitlinklib
from ._nvjitlinklib import nvjitlink_version

__all__ = ["InputType", "NvJitLinkError", "NvJitLinker", "nvjitlink_version"]

T = TypeVar("T")
InputType = enum.Enum("InputType", "NONE CUBIN PTX LTOIR FATBIN OBJECT LIBRARY", start=0)


class NvJitLinkError(Error):
    """An NvJitLinker has failed."""

    def __reduce__(self) -> tuple[object, ...]:
        return NvJitLinkError, (self.message, self.log)


class NvJitLinker:
    """Links with nvJitLink's own options. Both logs are None until a call has filled them."""

    def __init__(self, *options: str) -> None:
        self.info_log: str | None = None
        self.error_log: str | None = None
        self.handle, self._complete = 0, False
        self.handle = self._call(_nvjitlinklib.create, *options)
        weakref.finalize(self, _nvjitlinklib.destroy, self.handle)

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return function(*arguments)
        except Error as error:
            if self.handle:
                self.info_log = _nvjitlinklib.get_info_log(self.handle)
                self.error_log = _nvjitlinklib.get_error_log(self.handle)
            raise NvJitLinkError(error.message, error.log) from error

    def _add(self, add: Callable[..., None], *arguments: object) -> None:
        if self._complete:
            raise NvJitLinkError("Cannot add data to already-completeted link")  # as spelled there
        self._call(add, self.handle, *arguments)

    def add_data(self, input_type: InputType, data: object, name: str | None) -> None:
        self._add(_nvjitlinklib.add_data, input_type.value, data, name)

    def add_file(self, path: str | os.PathLike[str], input_type: InputType | None = None) -> None:
        """Add a file of any kind that nvJitLink takes."""
        self._add(_nvjitlinklib.add_file, os.fspath(path), input_type and input_type.value)

    def add_cubin(self, cubin: object, name: str | None = None) -> None:
        self.add_data(InputType.CUBIN, cubin, name or "unnamed-cubin")

    def add_ptx(self, ptx: object, name: str | None = None) -> None:
        self.add_data(InputType.PTX, ptx, name or "unnamed-ptx")

    def add_ltoir(self, ltoir: object, name: str | None = None) -> None:
        self.add_data(InputType.LTOIR, ltoir, name or "unnamed-ltoir")

    def add_object(self, object_: object, name: str | None = None) -> None:
        self.add_data(InputType.OBJECT, object_, name or "unnamed-object")

    def add_fatbin(self, fatbin: object, name: str | None = None) -> None:
        self.add_data(InputType.FATBIN, fatbin, name or "unnamed-fatbin")

    def add_library(self, library: object, name: str | None = None) -> None:
        self.add_data(InputType.LIBRARY, library, name or "unnamed-library")

    def get_linked_cubin(self) -> bytes:
        return self._finish(_nvjitlinklib.get_linked_cubin)

    def get_linked_ptx(self) -> bytes:
        return self._finish(_nvjitlinklib.get_linked_ptx)

    def _finish(self, get_output: Callable[[int], bytes]) -> bytes:
        self._call(_nvjitlinklib.complete, self.handle)
        self._complete, self.info_log = True, _nvjitlinklib.get_info_log(self.handle)
        return self._call(get_output, self.handle)
