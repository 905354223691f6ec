"""What numba_lto patches and relies on in both hosts. `copy` is where a host has its Numba."""

from ..patching import Hook

_NAMES = {
    ".core.base:BaseContext": "_casts _defns _get_constants _getattrs _registries _setattrs",
    ".core.byteflow:State": "_outgoing_phis",
    ".core.ir:FunctionIR": "_definitions",
    ".core.ir:Inst": "_rec_list_vars",
    ".core.targetconfig:ConfigStack": "_stk",
    ".core.targetconfig:_FlagsStack": "_stack",
    ".core.typeinfer:TypeInferer": "_get_return_vars _skip_recursion",
    ".cuda_paths": "_get_include_dir _get_libdevice_path _get_static_cudalib_dir",
    ".datamodel.manager:DataModelManager": "_handlers",
    ".typeconv.typeconv:TypeManager": "_ptr _types",
    ".typing.context:BaseContext": (
        "_attributes _functions _globals _insert_global _lookup_global _registries _remove_global"
    ),
}


def private_names(copy: str) -> dict[str, str]:
    return {copy + place: names for place, names in _NAMES.items()}


def for_front_end(copy: str) -> list[Hook]:
    typing, tracing = f"{copy}.typing.context:BaseContext.", ".numba_core.tracing:"
    inferer, header = f"{copy}.core.typeinfer:TypeInferer.", "..header.seams:"
    return [
        Hook(inferer + "constrain_statement", "self inst", header + "constrain"),
        Hook(inferer + "propagate", "self raise_errors", header + "propagate"),
        Hook(
            f"{copy}.core.typed_passes:PreLowerStripPhis.run_pass",
            "self state",
            header + "strip_phis",
        ),
        Hook(
            f"{copy}.core.untyped_passes:InlineInlinables._do_work",
            "self state work_list block i expr inline_worker",
            tracing + "inline",
        ),
        Hook(typing + "resolve_function_type", "self func args kws", tracing + "ask_for_function"),
        Hook(typing + "resolve_getattr", "self typ attr", tracing + "ask_for_attribute"),
        Hook(
            f"{copy}.core.byteflow:Flow._prune_phis",
            "self runner",
            ".numba_core.set_order:prune_phis",
        ),
        Hook(
            f"{copy}.core.targetconfig:TargetConfig.values", "self", "..process.tuning:flag_values"
        ),
        Hook(
            f"{copy}.core.errors:NumbaWarning.__init__",
            "self msg loc highlighting",
            tracing + "make_warning",
        ),
    ]


def while_on(copy: str, dispatcher: str) -> list[Hook]:
    return [
        Hook(dispatcher + "overloads", None, "dispatch:overloads"),
        Hook(dispatcher + "enable_caching", "self", "adapter:HOST.enable_caching"),
        Hook(dispatcher + "__reduce__", "self", ".transport:reduce_dispatcher"),
        Hook(
            ".compiler:ExternFunction.__reduce_ex__",
            "self protocol",
            ".transport:reduce_declaration",
        ),
        Hook(
            f"{copy}.cudadrv.nvrtc:compile",
            "src name cc ltoir lineinfo debug",
            "targets:TOOLKIT.compile_with_nvrtc",
        ),
    ]
