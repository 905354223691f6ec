"""Code that a user holds in memory, and the error for code that cannot be linked."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError, _InputTypeError
from .model import SIZE_LIMIT, Malformed, too_large


def as_bytes(data: object, name: str) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    code = getattr(data, "code", data)  # as in cuda.core's ObjectCode
    try:
        view = memoryview(code)  # type: ignore[arg-type]
    except TypeError:
        message = f"{name} must hold text or bytes, and it holds {type(data).__name__}."
        raise _InputTypeError(message) from None
    if view.nbytes > SIZE_LIMIT:
        raise malformed(name, too_large())
    return data if type(data) is bytes else view.tobytes()


def malformed(label: str, problem: Malformed) -> InputError:
    return InputError(f"{label} {problem}. {problem.advice}")


@contextmanager
def naming(label: str) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        raise malformed(label, problem) from None
