"""What numba_lto patches and relies on in both hosts. Places start at a host's copy of Numba."""

from ..patching import Hooks

TRACING, HEADER = ".numba_core.tracing:", "..header.seams:"
_TYPING, _INFERER = ".typing.context:BaseContext.", ".core.typeinfer:TypeInferer."
_INLINER = ".core.untyped_passes:InlineInlinables."

FRONT_END = {
    _INFERER + "constrain_statement(self, inst)": HEADER + "constrain",
    _INFERER + "propagate(self, raise_errors)": HEADER + "propagate",
    ".core.typed_passes:PreLowerStripPhis.run_pass(self, state)": HEADER + "strip_phis",
    _INLINER + "_do_work(self, state, work_list, block, i, expr, inline_worker)": (
        TRACING + "inline"
    ),
    _TYPING + "resolve_function_type(self, func, args, kws)": TRACING + "ask_for_function",
    _TYPING + "resolve_getattr(self, typ, attr)": TRACING + "ask_for_attribute",
    ".core.inline_closurecall:_created_inlined_var_name(function_name, var_name)": (
        ".numba_core.counters:note_variable"
    ),
    ".core.byteflow:Flow._prune_phis(self, runner)": ".numba_core.set_order:prune_phis",
    ".core.targetconfig:TargetConfig.values(self)": "..process.tuning:flag_values",
    ".types.abstract:_TypeMetaclass._intern(cls, inst)": ".numba_core.confused_types:intern",
    ".core.errors:NumbaWarning.__init__(self, msg, loc, highlighting)": TRACING + "make_warning",
}
PRIVATE_NAMES = {
    ".core.base:BaseContext": "_casts _defns _get_constants _getattrs _registries _setattrs",
    ".core.byteflow:State": "_outgoing_phis",
    ".core.ir:Expr": "_kws",
    ".core.ir:FunctionIR": "_definitions",
    ".core.ir:Inst": "_rec_list_vars",
    ".core.targetconfig:ConfigStack": "_stk",
    ".core.targetconfig:_FlagsStack": "_stack",
    ".core.typeinfer:TypeInferer": "_get_return_vars _skip_recursion",
    ".cuda_paths": "_get_include_dir _get_libdevice_path _get_static_cudalib_dir",
    ".cudadrv.linkable_code:LinkableCode": "_data",
    ".datamodel.manager:DataModelManager": "_handlers",
    ".extending:_Intrinsic": "_defn",
    ".typeconv.typeconv:TypeManager": "_ptr _types",
    ".types.abstract": "_typecache",
    ".types:int32": "_code",
    ".typing.context:BaseContext": (
        "_attributes _functions _globals _insert_global _lookup_global _registries _remove_global"
    ),
    ".typing.templates:_OverloadAttributeTemplate": "_attr",
    ".typing.templates:_OverloadFunctionTemplate": "_impl_cache _jit_options _overload_func",
}


def within(copy: str, table: dict[str, str]) -> dict[str, str]:
    return {copy + place: value for place, value in table.items()}


def while_on(copy: str, dispatcher: str) -> Hooks:
    nvrtc = f"{copy}.cudadrv.nvrtc:compile(src, name, cc, ltoir, lineinfo, debug)"
    return {
        dispatcher + "overloads": "dispatch:overloads",
        dispatcher + "enable_caching(self)": "adapter:HOST.enable_caching",
        dispatcher + "__reduce__(self)": ".transport:reduce_dispatcher",
        ".compiler:ExternFunction.__reduce_ex__(self, protocol, /)": (
            ".transport:reduce_declaration"
        ),
        nvrtc: "targets:TOOLKIT.compile_with_nvrtc",
    }
