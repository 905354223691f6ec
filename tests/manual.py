"""Follow a page of the manual as a reader would: save its files, and run its commands.

A code block whose first line is a comment with a file's name is saved under that name. In a
`console` block, the lines after `$ ` are run and the others must be their output, where `...`
stands for any text. Words after `console` change that: `gpu` needs a GPU, `fails` ends in an error,
and `timed` has numbers and an order of lines that vary. `sh` blocks install, and are not run.
"""

import doctest
import re
import shlex
import string
import subprocess

_BLOCK = re.compile(r"^```(\w+)([ \w]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE = re.compile(r"(?:#|//) ([\w/]+\.\w+)(, continued)?\n")


def follow(text, folder, environment, *, has_gpu):
    """Return the number of commands that were run."""
    environment, count = dict(environment), 0
    for language, words, body in _BLOCK.findall(text):
        if language == "console" and (has_gpu or "gpu" not in words):
            count += _run(body, words.split(), folder, environment)
        elif language not in ("console", "sh"):
            name, is_continued = _FILE.match(body).groups()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / name, "a" if is_continued else "w") as file:
                file.write(body)
    return count


def _run(body, words, folder, environment):
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE)
    for step in steps:
        command, shown = step
        if command.startswith("export "):
            assigned = shlex.split(string.Template(command).substitute(environment))[1:]
            environment.update(word.split("=", 1) for word in assigned)
            continue
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["sh", "-c", command], cwd=folder, env=environment, **streams)
        report = f"$ {command}\n{done.stdout}"
        assert bool(done.returncode) == ("fails" in words and step is steps[-1]), report
        if "timed" in words:
            lines = re.sub(r"\d+", "0", shown).splitlines()
            output = re.sub(r"\d+", "0", done.stdout)
            assert all(_matches(f"...{line.strip()}...", output) for line in lines), report
        else:
            assert _matches(shown, done.stdout), report
    return len(steps)


def _matches(shown, output):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, output, flags)
