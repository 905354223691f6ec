"""nvcc, for device code only.

nvcc gives its steps to a shell, and splits some options at commas. So the user's paths and macros
go to the host compiler in a response file, which nvcc passes on unread.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..binaries.model import Version
from ..errors import WorkerError
from .result import Result

_DEPENDENCY = re.compile(r"(?:\\[ \t#]|[^\s\\]|\\(?!\n))+")
_SEARCH_LIST = re.compile(r'(?s)#include "\.\.\." search starts here:(.*?)End of search list')
_MISSING_FOLDER = re.compile(r'ignoring nonexistent directory "(.*)"')
_COMMAND = re.compile(r"(?m)^(?:#\$ (?!\w+=)| (?=\S+ .*-E ))(.*)")
_COMPLAINT = re.compile(r"(?mi)^(?!#\$ | |Configured|COLLECT).*(?:error|fatal|No such|not found).*")
_COMPILER = re.compile(r"(.*)/(?:bin/(?:nvcc|clang[^/]*)|lib\w*/gcc[^/]*/.*/cc1plus)")
_INSTALLED_HEADERS = r"/(include|targets|lib\w*/(gcc[^/]*|clang)|[\w-]+-linux-\w+)(/|$)"


class Survey(NamedTuple):
    """Records what nvcc does with some options."""

    steps: str
    """The commands that it runs, without their folders."""
    programs: tuple[str, ...]
    include_dirs: tuple[str, ...]
    """Those that do not exist, and then the others in the order of the search."""

    def is_installed(self, folder: str) -> bool:
        """Say whether the folder came with nvcc, the host compiler or the system."""
        compilers = map(_COMPILER.fullmatch, map(os.path.realpath, self.programs))
        homes = ["/usr", *(match[1] for match in compilers if match)]
        return os.path.isabs(folder) and any(
            re.match(re.escape(home) + _INSTALLED_HEADERS, os.path.realpath(folder))
            for home in homes
        )


@dataclass(frozen=True)
class Nvcc:
    path: str
    variables: Mapping[str, str] = field(repr=False)
    """The whole environment, since a worker has the one that it was started with."""
    working_folder: str
    scratch_folder: str
    timeout: float

    def _run(self, *arguments: str) -> tuple[int, str]:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self.working_folder,
                env={**self.variables, "TMPDIR": self.scratch_folder, "LC_ALL": "C"},
                timeout=self.timeout,
            )
        except OSError as error:
            return 1, str(error)
        except subprocess.TimeoutExpired:
            raise WorkerError(
                f"{self.path} timed out after {self.timeout:g} s. If it needs that long, raise "
                "NUMBA_LTO_TIMEOUT."
            ) from None
        return done.returncode, os.fsdecode(done.stdout)

    def release(self) -> Version | None:
        match = re.search(r"release (\d+)\.(\d+)", self._run("--version")[1])
        return Version(int(match[1]), int(match[2])) if match else None

    def survey(self, options: Sequence[str], host_options: Sequence[str]) -> Survey | str:
        """Watch it compile an empty file, and return its complaints if even that fails."""
        # The include guard spares the time that cuda_runtime.h takes.
        quick = ["-v", "-D__CUDA_RUNTIME_H__", *host_options]
        result, _ = self.compile(b"", "empty", ["-v", "-ptx", *options], quick)
        log = result.log
        if result.failed or not (search_list := _SEARCH_LIST.search(log)):
            return "\n".join(_COMPLAINT.findall(log)) or log
        found = [line[1:] for line in search_list[1].splitlines() if line.startswith(" ")]
        include_dirs = *_MISSING_FOLDER.findall(log), *found
        settings = dict(re.findall(r"(?m)^#\$ (\w+)=(.*)", log))
        commands = _COMMAND.findall(log)
        programs = [os.path.join(settings.get("_HERE_", ""), "nvcc")]  # `path` may be a script
        for command in commands:
            words = shlex.shlex(command, posix=True)
            words.whitespace_split = True
            name = (words.get_token() or "").replace("$CICC_PATH", settings.get("CICC_PATH", ""))
            programs.append(shutil.which(name, path=settings.get("PATH")) or "")
        # nvcc and GCC give random names to their temporary files.
        steps = re.sub(r"tmpxft_\w+-\d+|(?<=/)cc[A-Za-z0-9]{6}\b", "", "\n".join(commands))
        folders = {*include_dirs, settings.get("TOP", ""), self.scratch_folder}
        for folder in sorted(filter(os.path.isabs, folders), key=len, reverse=True):
            steps = steps.replace(folder, "")
        return Survey(steps, tuple(filter(os.path.isfile, programs)), include_dirs)

    def assemble(self, ptx: str) -> bytes | None:
        """Return a cubin of what the kernels in this PTX reach, or None if that fails."""
        source, output = (Path(self.scratch_folder, file) for file in ("code.ptx", "code.cubin"))
        source.write_text(ptx)
        arch = re.findall(r"\.target\s+(\w+)", ptx)[0]
        # With -ewp it takes calls of functions that other inputs define.
        status, _ = self._run("-cubin", "-ewp", f"-arch={arch}", f"-o={output}", str(source))
        return None if status else output.read_bytes()

    def compile(
        self, source: bytes, name: str, options: Sequence[str], host_options: Sequence[str]
    ) -> tuple[Result, list[str] | None]:
        """Return the code and the files that were read. `name` tells its symbols from others'."""
        main, output, listing, response = (
            Path(self.scratch_folder, file) for file in ("source.cu", "output", "read", "options")
        )
        for stale in (output, listing):
            stale.unlink(missing_ok=True)
        main.write_bytes(source)
        words = [*host_options, "-MD", "-MF", str(listing), "-MT", "output"]
        response.write_bytes(os.fsencode("\n".join(re.sub(r"(\W)", r"\\\1", w) for w in words)))
        # Undocumented: without these, the temporary folder would show in the names of symbols.
        naming = f"--orig_src_path_name=/numba_lto/{name}.cu,--orig_src_file_name={name}.cu"
        own = "-Xcicc", naming, "-Xcompiler", f"@{response}", "-o", str(output), str(main)
        # These come last, so that one whose argument is missing cannot take a word of ours.
        status, log = self._run(*own, *options)
        read = None
        if listing.exists():
            listed = _DEPENDENCY.findall(os.fsdecode(listing.read_bytes()))[1:]
            paths = (re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", path) for path in listed)
            outside = (path for path in paths if not path.startswith(self.scratch_folder))
            read = [os.path.join(self.working_folder, path) for path in outside]
        if status or not output.exists():
            return Result(None, log, f"nvcc's exit status was {status}"), read
        return Result(output.read_bytes(), log), read
