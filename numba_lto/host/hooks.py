"""Every place where numba-cuda is patched, and the check that those places exist."""

import collections
import enum
import functools
import importlib
import inspect
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

SIMULATOR = "the CUDA simulator is on"
_INSTALL = 'To use numba_lto: pip install "numba-cuda>=0.30.4,<0.31"'


class When(enum.Enum):
    ALWAYS = "also while off, to see the flag and to note what numba-cuda forgets"
    FRONT_END = "while on, and while numba_lto.build holds Numba's lock"
    ON = "while on"


class Hook(NamedTuple):
    when: When
    places: tuple[str, ...]
    """As module:attribute, relative to numba.cuda. The first is the original, the rest copies."""
    parameters: str | None
    """How the original's parameter list must start. None for an attribute of instances."""
    replacement: str
    """A function gets the original as its first argument. Anything else takes its place."""


_DISPATCHER = ".dispatcher:CUDADispatcher."
HOOKS = [
    Hook(
        When.ALWAYS,
        (".decorators:jit", ".device_init:jit", ":jit"),
        "func_or_sig device inline forceinline link debug opt lineinfo cache launch_bounds lto",
        "decorators:jit",
    ),
    Hook(
        When.ALWAYS,
        (".decorators:declare_device_function",),
        "name restype argtypes link use_cooperative abi",
        "decorators:declare_device_function",
    ),
    Hook(When.FRONT_END, (".dispatcher:get_current_device",), "", "targets:get_current_device"),
    Hook(
        When.FRONT_END,
        (_DISPATCHER + "compile_device",),
        "self args return_type",
        "device_functions:compile_device",
    ),
    Hook(
        When.FRONT_END,
        (_DISPATCHER + "get_call_template",),
        "self args kws",
        "device_functions:get_call_template",
    ),
    Hook(
        When.FRONT_END,
        (".target:CUDATargetContext.compile_subroutine",),
        "self builder impl sig",
        "device_functions:compile_subroutine",
    ),
    Hook(When.FRONT_END, (".core.targetconfig:TargetConfig.values",), "self", "tuning:flag_values"),
    *(
        Hook(When.FRONT_END, (f"{home}:NumbaWarning.__init__",), "self msg", "warning_notes:make")
        for home in (".core.errors", "numba.core.errors")
    ),
    *(
        Hook(When.FRONT_END, (f"{home}:BaseContext.refresh",), "self", "interrupts:refresh")
        for home in (".core.base", ".typing.context")
    ),
    Hook(When.ON, (_DISPATCHER + "compile",), "self sig", "dispatch:compile"),
    Hook(When.ON, (_DISPATCHER + "specialize",), "self args", "dispatch:specialize"),
    Hook(When.ON, (_DISPATCHER + "overloads",), None, "dispatch:overloads"),
    Hook(When.ON, (_DISPATCHER + "enable_caching",), "self", "dispatch:enable_caching"),
    Hook(When.ON, (_DISPATCHER + "__reduce__",), "self", "transport:reduce_dispatcher"),
    Hook(When.ON, (".compiler:ExternFunction.__reduce_ex__",), "self", "transport:reduce_extern"),
    Hook(When.ON, (".cudadrv.nvrtc:compile",), "src name cc ltoir", "linker:compile_with_nvrtc"),
    Hook(
        When.ON,
        (".cudadrv.driver:_Linker", ".memory_management.nrt:_Linker"),
        "max_registers lineinfo cc lto additional_flags",
        "linker:Linker",
    ),
]
# Not patched, but called or subclassed.
_ALSO_NEEDED = {
    ".compiler:compile_cuda": "pyfunc return_type args debug lineinfo forceinline",
    ".compiler:kernel_fixup": "kernel debug",
    ".dispatcher:_Kernel.__init__": "self py_func argtypes link debug lineinfo",
    ".dispatcher:_Kernel._rebuild": "cooperative name signature codelibrary debug lineinfo",
    ".codegen:CUDACodeLibrary.get_cubin": "self cc",
    ".cuda_paths:_get_include_dir": "",
    ".cuda_paths:_get_libdevice_path": "",
    ".cuda_paths:_get_static_cudalib_dir": "",
    ".cudadrv.nvvm:llvm_replace": "llvmir",
}

_lock = threading.RLock()
_users: collections.Counter[When] = collections.Counter()
_installed: dict[str, tuple[Any, Any]] = {}
_INHERITED = object()


def _in_full(place: str) -> str:
    return f"numba.cuda{place}" if place.startswith((".", ":")) else place


def _locate(place: str) -> tuple[Any, str]:
    module, _, path = _in_full(place).partition(":")
    *owners, name = path.split(".")
    home = sys.modules.get(module) or importlib.import_module(module)
    return functools.reduce(getattr, owners, home), name


def misfit() -> str | None:
    from numba.core import config

    if config.ENABLE_CUDASIM:
        return SIMULATOR
    if getattr(sys.modules["numba.cuda"], "implementation", None) != "NVIDIA":
        return f"numba.cuda is Numba's built-in target, and not numba-cuda. {_INSTALL}"
    from numba_cuda import __version__

    patch = re.match(r"0\.30\.(\d+)", __version__)
    if patch is None or int(patch[1]) < 4:
        return f"numba-cuda {__version__} is not supported. {_INSTALL}"
    expected = {
        place: hook.parameters
        for hook in HOOKS
        for place in hook.places
        if hook.parameters is not None
    }
    for place, parameters in (expected | _ALSO_NEEDED).items():
        try:
            found = list(inspect.signature(getattr(*_locate(place))).parameters)
        except (ImportError, AttributeError, TypeError, ValueError):
            found = None
        wanted = parameters.split()
        # Another library's wrapper may take anything.
        if found is None or (found[: len(wanted)] != wanted and "args" not in found):
            name = _in_full(place).replace(":", ".")
            return f"{name} in numba-cuda {__version__} is not as expected. {_INSTALL}"
    return None


def _replacement(hook: Hook) -> Any:
    module, _, name = hook.replacement.partition(":")
    ours = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    if not inspect.isfunction(ours):
        return ours
    original = getattr(*_locate(hook.places[0]))

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return ours(original, *args, **kwargs)

    return hooked


def install(when: When) -> None:
    with _lock:
        if _users[when] == 0:
            chosen = [hook for hook in HOOKS if hook.when is when]
            made = [_replacement(hook) for hook in chosen]
            for hook, replacement in zip(chosen, made, strict=True):
                for place in hook.places:
                    owner, name = _locate(place)
                    _installed[place] = vars(owner).get(name, _INHERITED), replacement
                    setattr(owner, name, replacement)
        _users[when] += 1


def uninstall(when: When) -> None:
    with _lock:
        _users[when] -= 1
        if _users[when] == 0:
            for place in (place for hook in HOOKS if hook.when is when for place in hook.places):
                owner, name = _locate(place)
                original, replacement = _installed.pop(place)
                if vars(owner).get(name) is not replacement:
                    continue  # patched again by someone else, whose patch stays
                if original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)


@contextmanager
def installed(when: When) -> Iterator[bool]:
    """Yield whether the hooks are there only for this block."""
    install(when)
    try:
        yield _users[when] == 1
    finally:
        uninstall(when)
