"""A tutorial's steps, read from its page."""

import re
import runpy
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT


@dataclass
class Command:
    line: str

    @property
    def words(self):
        return shlex.split(self.line, comments=True)

    @property
    def comment(self):
        return self.line.partition(" # ")[2]


def blocks(page):
    """The language and text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M)


def follow(page, run, placeholders=None):
    """Saves the page's files in the current folder, and has `run` give each command's output.

    A `text` block must be in the output of the block before, whatever its figures.
    """
    output = ""
    for language, text in blocks(f"tutorials/{page}"):
        for placeholder, value in (placeholders or {}).items():
            text = text.replace(placeholder, value)
        if language == "sh":
            output = "".join(run(Command(line)) for line in text.replace("\\\n", "").splitlines())
        elif language == "text":
            assert _without_figures(text) in _without_figures(output), output
        else:
            Path(re.match(r"# (\S+)\n", text)[1]).write_text(text)


def in_this_process(command, capsys):
    def run(step):
        program, *arguments = step.words
        if program == "python":
            sys.path.append(str(Path.cwd()))
            runpy.run_path(*arguments, run_name="__main__")
            return capsys.readouterr().out
        assert program == "fairfl"
        result = command(*arguments)
        assert result.status == (2 if step.comment == "stops with an error" else 0), result.err
        return result.out + result.err

    return run


def _without_figures(text):
    return " ".join(re.sub(r"[-+]?[\d.]*\d|─+", "#", text).split())
