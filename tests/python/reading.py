"""Follows a page of the manual as its reader would: saves the files that it shows, and types its commands.

| block | what is done with it |
| --- | --- |
| One whose first line is a comment that names a file | It is saved. The project is built before the section ends. |
| `sh` | Each command has to succeed, unless its comment says `exits with N`. |
| `console` | Each command follows `$ `, and has to print what the page shows. A line of `...` stands for any lines. |
| `crontab` | The command of each line has to succeed and print nothing. |
| `python` | It is run as a program. |
| `text` | Nothing: it is a diagram or a layout. |

A project.yml with no `name` is a part of one. Its settings take the place of those with the same names.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_HEADING_OR_BLOCK = re.compile(r"^#+ .*?$|^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```$", re.M | re.S)
_FILE_NAME = re.compile(r"(?:--|#) ([\w./-]+\.(?:sql|ya?ml|py))\b")
_SECONDS = r"\d+(?:\.\d+)? ?m?s\b"
_MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)?(?: +[a-z]+ +\d+\.\d\d\b)?"  # in `history`, with its seconds

# .ci/run installs the package, runs these tests and calls .ci/airflow. The benchmark takes half an hour.
_RUN_ELSEWHERE = (
    "pip install ",
    "python3 -m venv ",
    ". .venv/",
    "python -m pytest",
    "airflow ",
    "python tests/benchmarks",
)


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def sections_of(page):
    """Returns the blocks under each heading."""
    sections = [[]]
    for found in _HEADING_OR_BLOCK.finditer(page):
        if found["text"] is None:
            sections.append([])
        else:
            sections[-1].append(Block(found["language"], textwrap.dedent(found["text"])))
    return [blocks for blocks in sections if blocks]


class Reader:
    def __init__(self, folder):
        self.folder = folder
        # What the page names, and what stands in for it here: an address, or a path.
        self.stand_ins = {}
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self._has_unbuilt_files = False

    def follow(self, page):
        for name, stand_in in self.stand_ins.items():
            page = page.replace(name, str(stand_in))
        for blocks in sections_of(page):
            for block in blocks:
                self._follow(block)
            if self._has_unbuilt_files:
                self.run("etl-sql build")

    def save(self, name, text):
        path = self.folder / name
        if name == "project.yml" and "name" not in _settings_in(text):
            text = "".join((_settings_in(path.read_text()) | _settings_in(text)).values())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        # Otherwise a build would wait a moment, to see whether a source's file is still being written.
        os.utime(path, (time.time() - 1,) * 2)

    def run(self, command):
        """Runs a command and returns what it printed. As in one shell, `cd` and `export` last."""
        expected = re.search(r"# .*exits with (\d+)", command)
        code, output = self._type(command)
        assert code == (int(expected[1]) if expected else 0), f"$ {command}\n{output}"
        return output

    def _follow(self, block):
        if name := _FILE_NAME.match(block.text):
            self.save(name[1], block.text)
            self._has_unbuilt_files = True
        elif block.language == "sh":
            for command in _commands_in(block.text):
                parts = [part for part in command.split(" && ") if not part.startswith(_RUN_ELSEWHERE)]
                if parts:
                    self.run(" && ".join(parts))
        elif block.language == "console":
            for turn in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
                command, _, shown = turn.partition("\n")
                code, output = self._type(command)
                assert code == 0 or shown.strip() not in ("", "..."), f"$ {command}\n{output}"
                assert _is_as_shown(command, output, shown), f"$ {command}\n{output}"
        elif block.language == "crontab":
            for line in block.text.splitlines():
                command = f"export {line}" if re.match(r"\w+=", line) else line.split(maxsplit=5)[5]
                assert self.run(command) == ""
        elif block.language == "python":
            self.run(f"python -c {shlex.quote(block.text)}")
        else:
            assert block.language == "text", f"No test runs this block. Name its file on its first line:\n{block.text}"

    def _type(self, command):
        if re.search(r"etl-sql (build|run|seed|check|compile|test)\b", command):
            self._has_unbuilt_files = False
        script = f"{{ {command}\n}} 2>&1; code=$?; env -0 >&2; exit $code"
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.environment = dict(entry.split("=", 1) for entry in done.stderr.split("\0") if entry)
        self.folder = Path(self.environment["PWD"])
        return done.returncode, done.stdout


def _settings_in(text):
    """Returns the text of each top-level setting of a YAML file, by its name."""
    return {found[1]: found[0] for found in re.finditer(r"^(\w+):.*\n(?:(?!\w).*\n)*", text, re.M)}


def _commands_in(script):
    """Splits a script into its commands, each with its here-document or its continued lines."""
    return [found[0] for found in re.finditer(r"^[^#\n].*<<'EOF'\n(?:.*\n)*?EOF$|^[^#\n](?:.*\\\n)*.*", script, re.M)]


def _tidy(output):
    """Returns the lines of some output without their times and spacing, which differ from run to run."""
    output = re.sub(f"{_MOMENT}|{_SECONDS}", "TIME", output)
    return "".join(" ".join(line.split()) + "\n" for line in output.splitlines() if line.strip())


def _is_as_shown(command, output, shown):
    wanted = _tidy(shown).splitlines()
    if re.search(r"etl-sql (build|run|seed|test|export)\b", command):
        # Steps run side by side, so they end in any order.
        missing = Counter(wanted) - Counter(_tidy(output).splitlines())
        return missing.keys() == {"..."} or sorted(wanted) == sorted(_tidy(output).splitlines())
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line + "\n") for line in wanted)
    return re.fullmatch(pattern, _tidy(output))
