"""Method settings that came after runs were first stored."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Formerly:
    """In `key: Annotated[..., Formerly(value)]`: a stored run that lacks the key ran with that value.

    It goes on lacking the key, since approvals and a private site's state hold digests of the settings.
    """

    value: Any


def former_defaults(settings: type[BaseModel]) -> dict[str, Any]:
    return {
        key: mark.value
        for key, field in settings.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Formerly)
    }
