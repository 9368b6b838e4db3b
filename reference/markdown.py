"""Markdown that reads the same on GitHub and in MkDocs."""

import html
import re
from collections.abc import Iterable, Sequence

CODE = re.compile(r"(`[^`]*`)")


def prose(text: str) -> str:
    """A docstring, with the `*` and `<` of its formulas kept as they are."""

    def escaped(line: str) -> str:
        parts = CODE.split(line)
        parts[::2] = [re.sub(r"(?<!\*)\*(?!\*)", r"\*", part).replace("<", "&lt;") for part in parts[::2]]
        return "".join(parts)

    return "\n\n".join(each if each.startswith("    ") else escaped(each) for each in text.split("\n\n"))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *([_cell(each) for each in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if lines[2:] else ""


def _cell(text: str) -> str:
    def code(found: re.Match[str]) -> str:
        # The two renderers escape a bar in code differently, but both read HTML.
        return f"<code>{html.escape(found[0][1:-1])}</code>" if "|" in found[0] else found[0]

    return CODE.sub(code, prose(" ".join(text.split()))).replace("|", "&#124;")
