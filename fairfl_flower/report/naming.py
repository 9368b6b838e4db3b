"""Groups as people read them: 'died = 1, sex = F' for 1/F."""

import json
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import yaml

from fairfl_flower.config.targets import FINDINGS, LABEL, MASKS
from fairfl_flower.report.formats import listed
from fairfl_flower.report.summary import Site, Summary, reading
from fairfl_flower.tasks.lesion_sizes import SIZES

MISSING = "missing"
# The classes in a finding's results, and their names where the question is whether there is any.
ANY_FINDING = {"absent": "no finding", "present": "any finding"}


@dataclass(frozen=True)
class Naming:
    # The column that is predicted, if it has a name worth reading.
    label: str | None
    classes: tuple[str, ...]
    # Those of `dataset.groups`.
    attributes: tuple[str, ...]
    # A stratum -> its level of each attribute.
    strata: dict[str, tuple[str, ...]]
    # A group -> its class and stratum.
    groups: dict[str, tuple[str, str]]
    # The model's input, in words.
    takes: str = "examples"
    task: str = LABEL
    # What the model tells apart. For findings and masks, `classes` only sort the results.
    outputs: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path, summary: Summary) -> Self:
        if not (path := folder / "schema.json").exists():
            return cls(
                None, tuple(summary.groups), (), {"": ()}, {each: (each, "") for each in summary.groups}
            )
        with reading(config := folder / "config.yaml"):
            label = yaml.safe_load(config.read_bytes())["dataset"].get("label")
        with reading(path):
            schema = json.loads(path.read_bytes())
            attributes, strata = schema.get("attributes", ()), schema.get("strata", [""])
            levels = product(*([*each["levels"], *[MISSING] * each["missing"]] for each in attributes))
            task, outputs = schema.get("task", LABEL), tuple(schema["classes"])
            classes = SIZES if task == MASKS else outputs
            groups = dict(zip(schema["groups"], product(classes, strata), strict=True))
            if task == FINDINGS:
                classes = tuple(ANY_FINDING)
                groups |= {"/".join(filter(None, pair)): pair for pair in product(classes, strata)}
            return cls(
                None if str(label).lower() in ("label", "class") else label,
                classes,
                tuple(each["name"] for each in attributes),
                dict(zip(strata, levels, strict=True)),
                groups,
                _takes(schema),
                task,
                outputs,
            )

    def outcome(self, name: str) -> str:
        if self.task == FINDINGS:
            return ANY_FINDING.get(name, name)
        return f"{self.label} = {name}" if self.label else name

    def stratum(self, name: str) -> str:
        return ", ".join(map(level_name, self.attributes, self.strata[name])) if name in self.strata else name

    def group(self, name: str) -> str:
        if name not in self.groups:
            return name
        outcome, stratum = self.groups[name]
        return ", ".join(filter(None, (self.outcome(outcome), self.stratum(stratum))))

    @property
    def group_names(self) -> dict[str, str]:
        """Also for each class as a whole."""
        return {name: self.outcome(name) for name in self.classes} | {
            name: self.group(name) for name in self.groups
        }

    def renamed(self, summary: Summary) -> Summary:
        names = {group: self.group(group) for group in summary.groups}

        def at(site: Site) -> Site:
            changes = {
                "groups": {names.get(group, group): cell for group, cell in site.groups.items()},
                "groups_held": [names.get(group, group) for group in site.groups_held],
                "worst_group": site.worst_group and names.get(site.worst_group, site.worst_group),
            }
            return site.model_copy(update=changes)

        by_group = {
            key: {names[group]: value for group, value in entry.items()}
            for key, entry in summary.outcome.items()
            if isinstance(entry, dict)
            and entry.keys() <= names.keys()
            and entry.keys() - summary.sites.keys()
        }
        changes = {
            "sites": {name: at(site) for name, site in summary.sites.items()},
            "overall": summary.overall and at(summary.overall),
            "outcome": summary.outcome | by_group,
        }
        return summary.model_copy(update=changes)


def _takes(schema: dict[str, Any]) -> str:
    if features := schema.get("features"):
        return f"rows with {listed((each['name'] for each in features), 60)}"
    return f"{schema.get('kind', 'image')}s of shape {' x '.join(map(str, schema['shape']))}"


def level_name(attribute: str, level: str) -> str:
    if level == MISSING:
        return f"{attribute} missing"
    if re.fullmatch(rf"(\S+<=)?{re.escape(attribute)}(<|>=)\S+", level):
        return level.replace("<=", " ≤ ").replace(">=", " ≥ ").replace("<", " < ")
    return f"{attribute} = {level}"
