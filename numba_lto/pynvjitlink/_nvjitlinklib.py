"""pynvjitlink's handle-level functions. A handle names a link that runs when it is completed."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..binaries.model import Arch, Kind
from ..cache import layers
from ..errors import Error, InputError, LinkError, VersionMismatchError
from ..pipeline import inputs
from ..pipeline.link import checks, runner
from ..pipeline.link.stage import Link
from ..pipeline.request import BuildRequest, Environment, Input, Options, Target
from ..toolkit import libraries
from ..toolkit.nvjitlink import INPUT_TYPES

_KINDS = {number: kind for kind, number in INPUT_TYPES.items()}
_ANY = 10


@dataclass
class _State:
    options: tuple[str, ...]
    arch: Arch
    inputs: list[Input] = field(default_factory=list)
    output: bytes | None = None
    info_log: str = ""
    error_log: str = ""


_states: dict[int, _State] = {}
_handles = itertools.count(1)


def _state(handle: int) -> _State:
    if handle not in _states:
        raise LinkError(f"{handle!r} is not a live handle. Get one from create().")
    return _states[handle]


def _failure(status: str, call: str) -> str:
    name = re.match(r"(?:NVJITLINK_)?(ERROR_\w+)", status)
    return f"NVJITLINK_{name[1] if name else 'ERROR_INTERNAL'} error when calling nvJitLink{call}"


@contextmanager
def _reported(state: _State, call: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        state.error_log = str(error)
        is_input = isinstance(error, InputError | VersionMismatchError)
        status = error._tool_status or ("ERROR_INVALID_INPUT" if is_input else "")
        raise type(error)(_failure(status, call), str(error)) from None


def _backend() -> libraries.Backend:
    if not libraries.can_optimize_at_link_time():
        raise libraries.needs_nvjitlink("numba_lto.pynvjitlink")
    return libraries.backend()


def nvjitlink_version() -> tuple[int, int]:
    version = _backend().version
    return version.major, version.minor


def create(*options: str) -> int:
    if not all(isinstance(option, str) for option in options):
        raise TypeError("Expecting only strings for jitlink args")
    result = runner.run(_backend(), [], options, "nothing", only_try=True)
    named = [Arch.parse(option[6:]) for option in options if option.startswith("-arch=")]
    if result.failed or not named or named[-1] is None:
        status = (options and result.status) or "ERROR_MISSING_ARCH"
        raise LinkError(_failure(status, "Create"), f"The options were: {' '.join(options)}")
    handle = next(_handles)
    _states[handle] = _State(options, named[-1])
    return handle


def destroy(handle: int) -> None:
    _state(handle)
    del _states[handle]


def add_data(handle: int, input_type: int, data: bytes, name: str | None) -> None:
    state = _state(handle)
    name = name or "unnamed"
    contents = bytes(memoryview(data))
    with _reported(state, "AddData"):
        if input_type not in (*_KINDS, _ANY):
            raise InputError(f"{name} was given the unknown input type {input_type}.")
        item = inputs.from_bytes(contents, _KINDS.get(input_type, Kind.PTX), name)
        if item.kind is not _KINDS.get(input_type, item.kind):
            raise InputError(f"{name} holds {item.kind.value}, not {_KINDS[input_type].value}.")
        _add(state, item)


def add_file(handle: int, path: str, input_type: int | None = None) -> None:
    state = _state(handle)
    with _reported(state, "AddFile"):
        item = inputs.from_file(path, _KINDS.get(input_type or 0))
        if item.kind is Kind.SOURCE:
            raise InputError(f"{path} is CUDA C++. Compile it first, or use numba_lto.Linker.")
        _add(state, item)


def _add(state: _State, item: Input) -> None:
    checked = checks.check(item, state.arch, _backend())
    # Callers expect to learn of a bad input here, and only the linker can judge these.
    if item.kind is Kind.PTX or checked.has_ltoir or not checked.contents.understood:
        result = runner.run(_backend(), [checked.input], state.options, item.name, only_try=True)
        if result.failed:
            error = InputError(f"nvJitLink refused {item.label}.", result.error_log)
            error._tool_status = result.status
            raise error
    state.inputs.append(item)


def complete(handle: int) -> None:
    state = _state(handle)
    request = BuildRequest("the module", Target(state.arch), Options(), Environment())
    with _reported(state, "Complete"):
        link = Link(request, state.inputs, (), layers.current(), exact_options=state.options)
        state.output, state.info_log, state.error_log, _ = link.run()


def get_error_log(handle: int) -> str:
    return _state(handle).error_log


def get_info_log(handle: int) -> str:
    return _state(handle).info_log


def _output(handle: int, call: str, *, ptx: bool) -> bytes:
    state = _state(handle)
    if state.output is None:
        raise LinkError(_failure("", call), "Call complete() first.")
    if ptx != ("-ptx" in state.options):
        raise LinkError(_failure("", call), "A link gives PTX with -lto -ptx, and else a cubin.")
    return state.output


def get_linked_cubin(handle: int) -> bytes:
    return _output(handle, "GetLinkedCubinSize", ptx=False)


def get_linked_ptx(handle: int) -> bytes:
    return _output(handle, "GetLinkedPtxSize", ptx=True)
