"""An experiment file with comments."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import validate

HEADING = "# Written by `fairfl init`. Read it through, then run `fairfl check` on it."
# Gives editors completion for the keys.
SCHEMA = f"# yaml-language-server: $schema={(Path(__file__).parents[1] / 'experiment.schema.json').as_uri()}"


@dataclass
class Draft:
    dataset: dict[str, Any] = field(default_factory=dict)
    sites: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Column -> why no model sees it.
    dropped: dict[str, str] = field(default_factory=dict)
    _lines: list[str] = field(default_factory=list)
    _sections: list[str] = field(default_factory=list)

    def set(self, key: str, value: Any, comment: str = "") -> None:
        self.dataset[key] = value
        self._lines.append(_line(f"  {key}: {_flow(value)}", comment))

    def offer(self, key: str, value: Any, comment: str) -> None:
        self._lines.append(_line(f"  # {key}: {_flow(value)}", comment))

    def add_section(self, name: str, values: dict[str, Any], comment: str) -> None:
        self._sections.append(_line(f"{name}: {_flow(values)}", comment))

    def text(self) -> str:
        lines = [HEADING, SCHEMA, "dataset:", *self._lines[:2], *self._site_lines(), *self._lines[2:]]
        if self.dropped:
            lines += ["  drop:  # no model sees these"]
            lines += [_line(f"    - {_flow(name)}", reason) for name, reason in self.dropped.items()]
        text = "\n".join([*lines, *self._sections, ""])
        validate(Experiment, yaml.safe_load(text), layers=[])
        return text

    def _site_lines(self) -> Iterator[str]:
        if self.sites:
            yield "  sites:  # a site may also take rename, missing, recode and multiply"
        for name, keys in self.sites.items():
            yield f"    {_flow(name)}: {_flow(keys if len(keys) > 1 else keys['path'])}"


def _flow(value: Any) -> str:
    """On one line, quoted where YAML would read something else."""
    style = '"' if "\\" in repr(value) else None
    options: dict[str, Any] = {
        "default_flow_style": True,
        "sort_keys": False,
        "allow_unicode": True,
        "width": 1 << 30,
    }
    return yaml.safe_dump([value], default_style=style, **options).strip()[1:-1]


def _line(setting: str, comment: str) -> str:
    """A comment may quote a user's cell, which must not end it."""
    comment = "".join(each if each.isprintable() else " " for each in comment)
    return f"{setting}  # {comment}" if comment else setting
