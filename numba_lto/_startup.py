"""Notice when a host is imported. This runs at every start of Python, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType

WATCHED = {
    "numba.core.config": "numba_cuda",
    "numba.cuda": "numba_cuda",
    "numba.cuda.np.arrayobj": "numba_cuda",
    "numba.cuda.np.npdatetime_helpers": "numba_cuda",
    "numba_cuda_mlir.cuda": "mlir",
}
"""The modules whose import a host must see, each with that host's folder in ``host/``."""


def host_module(folder: str, name: str) -> "ModuleType":
    """Hosts are loaded by name, so that a program imports only the one that it uses."""
    return __import__(f"{__package__}.host.{folder}.{name}", fromlist=["__name__"])


class _WatchedLoader:
    def __init__(self, loader: "Loader", folder: str) -> None:
        self._loader, self._folder = loader, folder

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        with host_module(self._folder, "activation").ACTIVATION.importing(module.__name__):
            self._loader.exec_module(module)


class _Finder:
    def __init__(self) -> None:
        # numba-cuda's redirector asks every finder again, this one included.
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in WATCHED or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    spec.loader = _WatchedLoader(spec.loader, WATCHED[name])  # type: ignore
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
