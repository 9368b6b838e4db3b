"""The `dataset` keys that signal readers take."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from fairfl_flower.config.section import Section

MAX_SAMPLES = 100_000


class SignalOptions(Section):
    # In Hz. Every record is resampled to it.
    sample_rate: float = Field(default=100, gt=0, le=100_000)
    # How much of each record is read, from its start.
    seconds: PositiveFloat = 10
    # The channels to read, by their names in the headers. Each reader has its default.
    leads: list[str] = Field(default_factory=list)

    @field_validator("leads", mode="before")
    @classmethod
    def _one_lead_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _limit_length(self) -> Self:
        if not 2 <= (samples := self.sample_rate * self.seconds) <= MAX_SAMPLES:
            raise ValueError(f"sample_rate x seconds is {samples:g} samples; it must be 2 to {MAX_SAMPLES:,}")
        return self
