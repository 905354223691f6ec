"""Notice when Numba is imported. This runs at every start of Python, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

CONFIG = "numba.core.config"
CUDA = "numba.cuda"
BROKEN_BY_NUMPY_2_5 = ("numba.cuda.np.arrayobj", "numba.cuda.np.npdatetime_helpers")


class _WatchedLoader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        from .host import switch

        module.__loader__ = module.__spec__.loader = self._loader
        with switch.importing(module):
            self._loader.exec_module(module)


class _Finder:
    def __init__(self) -> None:
        # numba-cuda's redirector asks every finder again, this one included.
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in (CONFIG, CUDA, *BROKEN_BY_NUMPY_2_5) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    spec.loader = _WatchedLoader(spec.loader)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder())
    if CUDA in sys.modules:
        from .host import switch

        switch.attach()
