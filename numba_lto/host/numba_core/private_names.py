"""The private attributes that numba_lto uses in either host's copy of Numba."""

_NAMES = {
    ".core.base:BaseContext": "_casts _defns _get_constants _getattrs _registries _setattrs",
    ".core.byteflow:State": "_outgoing_phis",
    ".cuda_paths": "_get_include_dir _get_libdevice_path _get_static_cudalib_dir",
    ".datamodel.manager:DataModelManager": "_handlers",
    ".typeconv.typeconv:TypeManager": "_ptr _types",
    ".typing.context:BaseContext": (
        "_attributes _functions _globals _insert_global _lookup_global _registries _remove_global"
    ),
}


def under(package: str) -> dict[str, str]:
    """Return them by their places, for a host whose copy of Numba is in `package`."""
    return {package + place: names for place, names in _NAMES.items()}
