"""Notice when a host is imported. This runs at every start of Python, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType

WATCHED = {
    **dict.fromkeys(["numba.core.config", "numba.cuda"], "numba_cuda"),
    "numba_cuda_mlir.cuda": "mlir",
}
"""The modules that show that a program uses a host, each with that host's folder in ``host/``."""
PACKAGES = {
    **dict.fromkeys(["numba", "numba_cuda", "llvmlite"], "numba_cuda"),
    "numba_cuda_mlir": "mlir",
}
"""The packages that make up each host. All of their modules are noted as they are imported."""
NVMATH_MODULES = "nvmath.bindings.mathdx", "nvmath.device.random"
"""Through these, nvmath-python runs NVRTC for itself."""


def is_hosts(module: str, path: "str | None") -> bool:
    """Return whether the module was installed as a part of a host, and not just named so."""
    package = module.partition(".")[0]
    if package not in PACKAGES or ".tests" in module:
        return False
    # numba-cuda's files are loaded under Numba's name, before its own package is imported.
    if path is None or module == package or f"numba_cuda/{package}/" in path.replace("\\", "/"):
        return True
    homes = [getattr(sys.modules.get(name), "__file__", None) or "" for name in PACKAGES]
    return path.startswith(tuple(home.rpartition("__init__")[0] for home in homes if home))


def host_module(folder: str, name: str) -> "ModuleType":
    """Import a module of one host by name, so that a program loads only the host that it uses."""
    return __import__(f"{__package__}.host.{folder}.{name}", fromlist=["__name__"])


def _attach_to_nvmath(module: "ModuleType") -> None:
    __import__(f"{__package__}.mathdx.hooks", fromlist=["attach"]).attach(module)


class _WatchedLoader:
    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        if module.__name__ in NVMATH_MODULES:
            self._loader.exec_module(module)
            return _attach_to_nvmath(module)
        name, folder = module.__name__, PACKAGES[module.__name__.partition(".")[0]]
        provenance = __import__(f"{__package__}.proof.provenance", fromlist=["of"])
        noting = provenance.of(folder).importing(module)
        activation = host_module(folder, "activation").ACTIVATION
        with activation.tuned(name), noting, activation.importing(name):
            self._loader.exec_module(module)


class _Finder:
    def __init__(self) -> None:
        # numba-cuda's redirector asks every finder again, this one included.
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        is_nvmaths = name in NVMATH_MODULES
        if not (is_nvmaths or name.partition(".")[0] in PACKAGES) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    if spec.loader and (is_nvmaths or is_hosts(name, spec.origin)):
                        spec.loader = _WatchedLoader(spec.loader)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


def imported_hosts() -> list[str]:
    return list({folder: None for name, folder in WATCHED.items() if name in sys.modules})


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder())
    for folder in imported_hosts():
        activation = host_module(folder, "activation").ACTIVATION
        if activation.package in sys.modules:
            activation.attach()
    for module in filter(None, map(sys.modules.get, NVMATH_MODULES)):
        _attach_to_nvmath(module)
