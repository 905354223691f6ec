"""The errors that numba_lto raises."""

from collections.abc import Sequence


class Error(RuntimeError):
    """Base of every numba_lto error. ``log`` is the tool's whole output, if a tool ran."""

    _tool_status = ""

    def __init__(self, message: str, log: str = "") -> None:
        self.message = message
        self.log = log.strip()
        # Not super(): host/ mixes in numba-cuda's error types, whose constructors differ.
        self.args = (str(self),)

    def __str__(self) -> str:
        return f"{self.message}\n\n{self.log}" if self.log else self.message

    def __reduce__(self) -> tuple[object, ...]:
        own_type = next(cls for cls in type(self).__mro__ if cls.__module__ == __name__)
        return own_type, (self.message, self.log)


class SettingError(Error):
    """An environment variable or an argument has a value that cannot be used."""


class ToolchainError(Error):
    """A CUDA library is missing or cannot do what was asked."""


class CompileError(Error):
    """NVRTC, nvcc or NVVM rejected the code."""


class LinkError(Error):
    """The inputs do not link."""


class InputError(LinkError):
    """An input cannot be read, is damaged or has no code for the target."""


class VersionMismatchError(LinkError):
    """An input or a library is newer than what has to consume it."""


class PrototypeError(LinkError):
    """A ``declare_device`` signature does not match the definition being linked."""


class WorkerError(Error):
    """A worker process crashed, timed out or could not start."""


class CacheError(Error):
    """``verify`` found a difference, or a bundle is unusable."""


class PrecompileError(Error):
    """Jobs of ``precompile`` failed. ``errors`` has the exception of each, in job order."""

    errors: Sequence[BaseException] = ()


# These private types tell host/ which of numba-cuda's error types to mix in.


class _MissingFileError(InputError):
    pass


class _InputTypeError(InputError):
    pass


class _NvvmError(CompileError):
    pass
