"""The keys of an experiment file and of a site file."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel

from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.deploy.bundle import SiteFile
from reference import descriptions
from reference.markdown import prose, table

EXPERIMENT = """\
An experiment file is YAML with the sections below. All are optional, and an unknown key is an error.
[Set up and run an experiment](../how-to/experiments.md) says how several files and `--set` combine.

For completion in an editor that uses the YAML language server, such as VS Code with its YAML extension,
start the file with a comment that names the JSON Schema. `fairfl init` writes that line for you. In a
checkout it is:

```yaml
# yaml-language-server: $schema=fairfl_flower/experiment.schema.json
```"""
SITE = """\
`site.yaml` lies in a deployed site's bundle, and no experiment overrides it. Its paths are relative to
it. See [Run a site](../how-to/run-a-site.md).

Beside `dataset` or in its place, `datasets` may map names to several data sets. Each takes the keys of
`dataset`, and under `privacy` its own `classes` and `values`."""
AUDIT_LOG = """\
`fairfl audit` exports these columns. The log itself is `audit-v1.jsonl` in the state folder, and
`audit-v1.head` holds its last number and hash. A request without a reply is one whose process died or
passed its deadline."""
AUDIT_COLUMNS = {
    "`number`, `time`": "Counted from 1, and in UTC by the site's clock.",
    "`event`": "`request`, `decision` or `reply`.",
    "`run`, `round`, `kind`": "The run's id, which names its state folder; the round; the message's type.",
    "`bytes`, `sha256`": "Of the message before encryption. For a decision, of the settings.",
    "`detail`": "The method and model asked for, who decided what, or the parts of a reply.",
    "`epsilon`, `epsilon_all_runs`": "The privacy spent so far, in this run and in all runs.",
    "`previous`, `hash`": "The SHA-256 of the entry before, and of this one's JSON without `hash`.",
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPES = {"string": "text", "boolean": "true or false", "object": "mapping", "array": "list"}


def experiment_page() -> Iterator[str]:
    yield from ("# Experiment keys", EXPERIMENT)
    yield from _sections(Experiment, "")


def site_page() -> Iterator[str]:
    yield from ("# Site file", SITE)
    yield from _sections(SiteFile, "", skip=DatasetSettings)
    yield from ("## The audit log", AUDIT_LOG, table(["Column", "Meaning"], AUDIT_COLUMNS.items()))


def key_table(section: type[BaseModel]) -> str:
    schema = section.model_json_schema()
    rows = [
        [f"`{key}`", _values(schema["properties"][key]), _default(section, key), description]
        for key in _in_reading_order(section)
        if (description := descriptions.of_field(section, key))
    ]
    return table(["Key", "Values", "Default", "Meaning"], rows)


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _sections(section: type[BaseModel], path: str, skip: type | None = None) -> Iterator[str]:
    yield key_table(section)
    for key, field in section.model_fields.items():
        for inner in sections_in(field.annotation):
            if inner is not skip:
                by_site = ".SITE" if dict is getattr(field.annotation, "__origin__", None) else ""
                yield f"{'###' if path else '##'} `{path}{key}{by_site}`"
                yield prose(descriptions.of_field(section, key))
                yield from _sections(inner, f"{path}{key}.")


def _in_reading_order(section: type[BaseModel]) -> list[str]:
    """A section's own keys come before those that it inherits."""
    declared = (key for base in section.__mro__ for key in vars(base).get("__annotations__", ()))
    return [key for key in dict.fromkeys(declared) if key in section.model_fields]


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        options = (_values(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(options))
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "enum" in schema.get("items", ()):
        return f"list of {_values(schema['items'])}"
    kind = schema.get("format") or schema.get("type", "section")
    limits = ", ".join(f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema)
    limits = re.sub(r"≥ (\S+), ≤ ", r"from \1 to ", limits)
    return f"{TYPES.get(kind, kind)} {limits}".strip()


def _default(section: type[BaseModel], key: str) -> str:
    field = section.model_fields[key]
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, [], {}):
        return ""
    shown = f"{value:.5g}" if isinstance(value, float) else value
    return f"`{str(shown).lower() if isinstance(value, bool) else shown}`"
