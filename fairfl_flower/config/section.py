"""What all sections of an experiment file share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from fairfl_flower.errors import suggestion

Share = Annotated[float, Field(gt=0, le=1)]


def import_name(given: Any) -> Any:
    """A class or function as `my.module:Name`, by which the sites and a stored run find it again."""
    if not (callable(given) and hasattr(given, "__qualname__")):
        return given
    if "<" in given.__qualname__:
        raise ValueError("should be defined, with a name, at the top level of a module or script")
    return f"{given.__module__}:{given.__qualname__}"


# Built-in names ignore letter case; `my.module:Name` cannot.
Name = Annotated[
    str, BeforeValidator(import_name), AfterValidator(lambda name: name if ":" in name else name.lower())
]


class Section(BaseModel):
    """Frozen settings. An unknown key is an error that names the nearest known one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or cls.model_config["extra"] == "allow":
            return given
        unknown = [
            InitErrorDetails(
                type=PydanticCustomError(
                    "unknown_key", "unknown key. {hint}", {"hint": cls._hint_for(str(key))}
                ),
                loc=(str(key),),
                input=key,
            )
            for key in given
            if key not in cls.model_fields
        ]
        if unknown:
            raise ValidationError.from_exception_data(cls.__name__, unknown)
        return given

    @classmethod
    def _hint_for(cls, key: str) -> str:
        section, dot, rest = key.partition(".")
        if dot and section in cls.model_fields:
            return f"Dots are for --set. In a file, write '{section}: {{{rest}: ...}}'."
        for name, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()) and key != "name":
                return f"It belongs under '{name}'."
        return suggestion(key, cls.model_fields)

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
            raise ValueError("should be a number")
        return (
            value.strip().lower() if isinstance(value, str) and get_origin(annotation) is Literal else value
        )
