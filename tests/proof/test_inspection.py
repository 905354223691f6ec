"""Whatever a program asks of a kernel or its device function, a hit answers as a compile does."""

import importlib
import inspect
import io
import re
from collections.abc import Mapping
from contextlib import redirect_stdout

import pytest
from support import SIGNATURE

# These count compiles, or act on the dispatcher and the GPU.
NOT_QUESTIONS = re.compile(r"stats|recompile|(disable|enable)_\w+|bind|\w*sass\w*|finalize")
FACTOR = 111


def shape(value):
    """Leaves out addresses, and the numbers that the hosts count up in names."""
    if isinstance(value, Mapping):
        return {shape(key): shape(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return str(sorted(str(shape(item)) for item in value))
    if isinstance(value, str | bytes | int | None):
        return re.sub(r"0x\w+|\d{6,}|(?<=v)\d+|\d+(?=v)|(?<=\$)\d+", "", str(value))
    return type(value).__name__


def answers(owner, more_names=()):
    found = {}
    for name in sorted({*dir(owner), *more_names}):
        if name.startswith("_") or NOT_QUESTIONS.fullmatch(name):
            continue
        try:
            with redirect_stdout(io.StringIO()) as printed:
                value = getattr(owner, name)
                if inspect.ismethod(value) and name.startswith(("inspect", "get_")):
                    value = value()
            found[name] = shape(value), shape(printed.getvalue())
        except Exception as error:
            found[name] = type(error).__name__
    return found


@pytest.mark.parametrize("first", ["kernel", "callee"])
@pytest.mark.parametrize("host", ["numba.cuda", "numba_cuda_mlir.cuda"])
def test_a_hit_answers_as_a_compile_does(host, first, device, monkeypatch, runs):
    pytest.importorskip(host.partition(".")[0])
    cuda = importlib.import_module(host)
    if "mlir" in host:
        devices = importlib.import_module("numba_cuda_mlir.numba_cuda.cudadrv.devices")
        monkeypatch.setattr(devices, "get_context", lambda devnum=None: device)
    names = set()

    def asked():
        monkeypatch.setitem(globals(), "FACTOR", 111)
        callee = cuda.jit(device=True)(lambda x: x * FACTOR)

        @cuda.jit
        def kernel(a):
            a[0] = callee(a[1]) + FACTOR

        runs()
        result = kernel.compile(SIGNATURE)
        is_hit = not runs()
        monkeypatch.setitem(globals(), "FACTOR", 222)
        names.update(getattr(result, "metadata", ()))
        library = getattr(result, "library", None) if "mlir" not in host else None
        owners = [callee, kernel] if first == "callee" else [kernel, callee]
        return is_hit, *(answers(owner, names) for owner in [*owners, result, library])

    (was_hit, *compiled), (is_hit, *cached) = asked(), asked()
    assert is_hit and not was_hit
    for expected, found in zip(compiled, cached, strict=True):
        assert found == expected
