"""The `dataset` keys that signal readers take."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from fairfl_flower.config.section import Section

MAX_SAMPLES = 100_000


class SignalOptions(Section):
    sample_rate: float = Field(default=100, gt=0, le=100_000)
    """The rate in Hz to which every lead is resampled, through a low-pass filter."""
    seconds: PositiveFloat = 10
    """How much of each record is read, from its start: at most 100,000 samples. A shorter record is padded
    with each lead's median."""
    leads: list[str] = Field(default_factory=list)
    """The channels to read, by their names in the headers; a record that lacks one is refused. By default the
    commonest set for `wfdb`, and otherwise the twelve standard leads."""

    @field_validator("leads", mode="before")
    @classmethod
    def _one_lead_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _limit_length(self) -> Self:
        if not 2 <= (samples := self.sample_rate * self.seconds) <= MAX_SAMPLES:
            raise ValueError(f"sample_rate x seconds is {samples:g} samples; it must be 2 to {MAX_SAMPLES:,}")
        return self
