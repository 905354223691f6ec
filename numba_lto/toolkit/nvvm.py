"""The calls of NVVM."""

from collections.abc import Sequence

from .libraries import Library, bindings
from .result import Result, copied, log_text

_EMPTY_MODULE = """target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-\
f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 %d, i32 %d, i32 %d, i32 %d}
"""


def compile_modules(
    library: Library, modules: Sequence[bytes], options: Sequence[str], libdevice: bytes | None
) -> Result:
    """Return LTO-IR if the options have ``-gen-lto``, and otherwise PTX."""
    nvvm, flags = bindings(library), list(options)
    # Only some releases know this flag, and an attempt is the only way to ask.
    if "-g" in flags and not compile_stub(library, ["f"], ["-numba-debug"]).failed:
        flags.append("-numba-debug")
    program = nvvm.create_program()

    def log() -> str:
        return log_text(copied(program, nvvm.get_program_log_size(program), nvvm.get_program_log))

    try:
        for module in modules:
            nvvm.add_module_to_program(program, module, len(module), "")
        nvvm.verify_program(program, len(flags), flags)
        if libdevice:  # after the verifier, whose rules libdevice does not follow
            nvvm.lazy_add_module_to_program(program, libdevice, len(libdevice), "libdevice")
        nvvm.compile_program(program, len(flags), flags)
        output = copied(program, nvvm.get_compiled_result_size(program), nvvm.get_compiled_result)
        return Result(output if "-gen-lto" in flags else output.rstrip(b"\0"), log())
    except nvvm.nvvmError as error:
        return Result(None, log(), str(error))
    finally:
        nvvm.destroy_program(program)


def compile_stub(library: Library, names: Sequence[str], options: Sequence[str]) -> Result:
    """Compile a module that defines each name as an empty function."""
    text = "".join(f'define void @"{name}"() {{\n  ret void\n}}\n' for name in names)
    return compile_text(library, text, options)


def compile_text(library: Library, text: str, options: Sequence[str]) -> Result:
    """Compile LLVM IR that lacks the target and the version."""
    module = _EMPTY_MODULE % tuple(bindings(library).ir_version()) + text
    return compile_modules(library, [module.encode()], options, None)
