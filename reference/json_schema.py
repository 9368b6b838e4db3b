"""The JSON Schema of experiment files, for editors. It takes the short forms that the loader takes."""

import json
from typing import Any

from pydantic import BaseModel

from fairfl_flower import datasets, strategies
from fairfl_flower.config import Experiment
from reference import descriptions
from reference.keys import sections_in

Schema = dict[str, Any]


def text() -> str:
    schema = _section(Experiment)
    sections = schema["properties"]
    sections["dataset"]["properties"]["name"]["examples"] = sorted(datasets.BUILT_IN)
    methods = {name: _section(strategies.find_method(name).Settings) for name in sorted(strategies.BUILT_IN)}
    strategy = sections["strategy"]
    strategy["properties"]["name"]["examples"] = list(methods)
    strategy["properties"]["with"] = {
        "description": "Other methods to add to this one as parts, each with its own parameters.",
        "type": ["object", "array", "string", "null"],
        "properties": {name: {"$ref": f"#/definitions/{name}"} for name in methods},
    }
    strategy["allOf"] = [
        {
            "if": {"required": ["name"], "properties": {"name": {"const": name}}},
            "then": {"$ref": f"#/definitions/{name}"},
        }
        for name in methods
    ]
    for method in methods.values():
        method["properties"] |= {"name": {}, "with": {}}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A fairfl experiment"}
    return json.dumps(heading | schema | {"definitions": methods}, indent=1, ensure_ascii=False) + "\n"


def _section(section: type[BaseModel]) -> Schema:
    """No key is required, because an experiment may be spread over several files."""
    strict = section.model_json_schema()
    properties = {}
    for key, field in section.model_fields.items():
        inner = {each.__name__: each for each in sections_in(field.annotation)}
        properties[key] = {"description": descriptions.of_field(section, key)}
        properties[key] |= _lenient(strict["properties"][key], inner)
    is_open = section.model_config.get("extra") == "allow"
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": is_open}


def _lenient(strict: Schema, inner: dict[str, type[BaseModel]]) -> Schema:
    """`null` restores a default, a name may look like a number, and one entry may stand for a list."""
    if "$ref" in strict:
        return _section(inner[strict["$ref"].rpartition("/")[2]])
    schema = {key: value for key, value in strict.items() if key not in ("title", "format")}
    if "anyOf" in schema:
        options = [_lenient(each, inner) for each in schema.pop("anyOf") if each.get("type") != "null"]
        return schema | (options[0] if len(options) == 1 else {"anyOf": options})
    if "enum" in schema:
        schema.pop("type", None)
        return schema | {"enum": [*schema["enum"], None]}
    if schema.get("type") == "array":
        entry = _lenient(schema["items"], inner)
        return {"anyOf": [schema | {"items": entry}, entry]}
    if isinstance(schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _lenient(schema["additionalProperties"], inner)
    kinds = ["string", "number", "boolean"] if schema["type"] == "string" else [schema["type"]]
    return schema | {"type": [*kinds, "null"]}
