"""The recipes. Unless its name says otherwise, a file defines f(x) = 111 x with Numba's ABI."""

import shutil
from pathlib import Path

from filelock import FileLock

from . import nvcc

SOURCES = Path(__file__).parent / "sources"
KINDS = (
    *("f.cu", "f.ptx", "f.cubin", "f.fatbin", "f.o", "f.a"),
    *("f.ltoir", "lto.fatbin", "lto.o", "lto.a", "mixed.a", "multi.fatbin"),
)


class Binaries:
    """Builds each file when it is first asked for. Processes can share the folder."""

    def __init__(self, folder: Path, arch: int = 90, source: Path = SOURCES / "scale.cu") -> None:
        self.folder = folder
        self.source = source
        folder.mkdir(parents=True, exist_ok=True)
        sass = ["-rdc=true", f"-gencode=arch=compute_{arch},code=sm_{arch}"]
        lto = ["-rdc=true", f"-gencode=arch=compute_{arch},code=lto_{arch}"]
        ltoir = ["-ltoir", "-dlto", "-rdc=true"]
        older = "-gencode=arch=compute_75,code=sm_75"
        g = ["-DFUNCTION=g", "-DFACTOR=3.f"]
        self.recipes: dict[str, list[str]] = {
            "f.cu": [],
            "f.ptx": ["-ptx", "-rdc=true", f"-arch=compute_{arch}"],
            "f.cubin": ["-cubin", *sass],
            "f.fatbin": ["-fatbin", *sass],
            "f.o": ["-c", *sass],
            "f.a": ["f.o"],
            "f.ltoir": [*ltoir, f"-arch=sm_{arch}"],
            "lto.fatbin": ["-fatbin", *lto],
            "lto.o": ["-c", *lto],
            "lto.a": ["lto.o"],
            "g.o": ["-c", *sass, *g],
            "mixed.a": ["g.o", "lto.o"],
            "multi.fatbin": ["-fatbin", *sass, *lto[1:], older],
            "compressed.fatbin": ["-fatbin", *sass, "-Xfatbin=-compress-all"],
            "dlto.o": ["-dc", "-dlto", f"-arch=sm_{arch}"],
            "older.ltoir": [*ltoir, "-arch=sm_75"],
            "sm_75.o": ["-c", "-rdc=true", older],
            "sm_75.cubin": ["-cubin", "-rdc=true", older],
            "no_rdc.o": ["-c", *sass[1:]],
            "no_rdc.cubin": ["-cubin", *sass[1:]],
            "no_rdc.a": ["no_rdc.o"],
            "cxx.o": ["-c", *sass, "-DLINKAGE="],
            "cxx.ltoir": [*ltoir, f"-arch=sm_{arch}", "-DLINKAGE="],
            "host.o": ["-c"],
        }

    def __getitem__(self, name: str) -> Path:
        path = self.folder / name
        with FileLock(self.folder / f"{name}.lock"):
            if not path.exists():
                partial = path.with_name(f"partial_{name}")
                self._build(name, partial)
                partial.replace(path)
        return path

    def _build(self, name: str, output: Path) -> None:
        recipe = self.recipes[name]
        if name.endswith(".cu"):
            shutil.copy(self.source, output)
        elif name.endswith(".a"):
            nvcc.run("-lib", *(self[member] for member in recipe), "-o", output)
        else:
            source = SOURCES / "host_only.cpp" if name == "host.o" else self.source
            nvcc.run(*recipe, source, "-o", output)
