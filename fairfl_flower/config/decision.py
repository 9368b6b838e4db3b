"""`decision`: from a model's scores to calibrated risks, and to a call."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fairfl_flower.config.section import Section


class DecisionSettings(Section):
    # The class that is looked for. With findings there is none, and each gets a rule of its own.
    positive: str | None = Field(default=None, min_length=1)
    # The threshold is the one that gives either of these on the validation splits.
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    specificity: float | None = Field(default=None, gt=0, lt=1)
    calibrate: bool = False
    by: Literal["shared", "site"] = "shared"

    @property
    def aim(self) -> float | None:
        return self.sensitivity or self.specificity

    @property
    def is_fitted(self) -> bool:
        """Otherwise it only names the positive class."""
        return self.calibrate or self.aim is not None

    @field_validator("positive", mode="before")
    @classmethod
    def _true_is_a_name(cls, given: Any) -> Any:
        return str(given) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.sensitivity and self.specificity:
            raise ValueError("give sensitivity or specificity, not both: either one fixes the threshold")
        if self.by == "site" and not self.is_fitted:
            raise ValueError("by: site needs calibrate: true, a sensitivity or a specificity")
        return self
