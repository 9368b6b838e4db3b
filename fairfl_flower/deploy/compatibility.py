"""Whether a site's installation and the server's can work together. Their version numbers may differ.

Their messages must have the same fields, and they must read the run's experiment in the same way.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any, get_args

from flwr.app import ConfigRecord
from pydantic import BaseModel, ValidationError

from fairfl_flower.config import Experiment
from fairfl_flower.errors import UserError
from fairfl_flower.security.disclosure import Declined

# Raise it when a message, or what a built-in method does with one, changes in a way that no field shows.
REVISION = 3
ADVICE = "Install the same release on both"


def release() -> str:
    """What a site says of itself in its answer to the hello."""
    return f"{version('fairfl-flower')} (protocol {protocol()})"


@cache
def protocol() -> str:
    # Only here, because they bring PyTorch.
    from fairfl_flower.clients.protocol import Briefing
    from fairfl_flower.datasets.schema import Description
    from fairfl_flower.protocol import messages

    forms = [each for each in vars(messages).values() if isinstance(each, type)]
    fields = json.dumps(sorted(filter(None, map(fields_of, [Briefing, Description, *forms]))))
    return f"{REVISION}.{hashlib.sha256(fields.encode()).hexdigest()[:8]}"


def fields_of(annotation: Any, within: tuple[type, ...] = ()) -> list[str]:
    """Dotted names, at every depth. Not the experiment's: a setting matters only to a run that uses it."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return sorted({name for inner in get_args(annotation) for name in fields_of(inner, within)})
    # A model may hold others of its own kind.
    if annotation is Experiment or annotation in within:
        return []
    return sorted(
        f"{name}.{inner}".rstrip(".")
        for name, field in annotation.model_fields.items()
        for inner in fields_of(field.annotation, (*within, annotation)) or [""]
    )


def objection_to(theirs: str) -> str | None:
    """The server's, to a site's `release()`."""
    if theirs.endswith(f"(protocol {protocol()})"):
        return None
    return f"it has fairfl-flower {theirs}, whose messages differ from the server's {release()}. {ADVICE}"


def reading_of(briefing: ConfigRecord) -> dict[str, Any]:
    """Every setting as this installation takes it, defaults included, which the briefing leaves out."""
    from fairfl_flower.clients.protocol import Briefing
    from fairfl_flower.strategies import composition_of

    experiment = Briefing.from_record(briefing).experiment
    # The runtime settings are the server's own business, or the site's.
    reading = dict(_dotted(experiment.model_dump(mode="json", by_alias=True, exclude={"runtime"})))
    # `my.module:name` must not be imported before the site's terms have allowed it.
    if ":" not in "".join([experiment.strategy.name, *experiment.strategy.parts]):
        for place, (name, method, settings) in enumerate(composition_of(experiment.strategy).chosen):
            section = f"strategy.with.{name}." if place else "strategy."
            reading |= _dotted(settings.model_dump(mode="json"), section)
            reading[f"the instruction of {name}"] = fields_of(method.local.Instruction)
            reading[f"the update of {name}"] = fields_of(method.Extra)
    return reading | {"the protocol": protocol()}


def require_same_reading(briefing: ConfigRecord, servers: Mapping[str, Any]) -> None:
    """At a site. A setting that only one side knows does no harm while it is left at its default."""
    try:
        ours = reading_of(briefing)
    except ValidationError as error:
        keys = {".".join(map(str, each["loc"])).removeprefix("experiment.") for each in error.errors()}
        faults = [f"cannot read {', '.join(sorted(keys))}"]
    except UserError as error:
        faults = [f"cannot run the method ({str(error).rstrip('.')})"]
    else:
        faults = [
            f"takes {key} to be {value!r}, and the server {servers[key]!r}"
            for key, value in ours.items()
            if servers.get(key, value) != value
        ]
    if faults:
        raise Declined(f"its fairfl-flower {release()} {'; '.join(faults)}. {ADVICE}")


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
