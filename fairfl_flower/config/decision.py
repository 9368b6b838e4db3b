"""`decision`: from a model's scores to calibrated risks, and to a call."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fairfl_flower.config.section import Section


class DecisionSettings(Section):
    positive: str | None = Field(default=None, min_length=1)
    """The class that is looked for; all others count as one. Leave it out with findings, each of which gets
    its own threshold."""
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    """Sets the threshold at which new cases are expected to reach this sensitivity: the k-th of n validation
    cases, with k = ⌈aim (n + 1)⌉. That holds on average, not in every run."""
    specificity: float | None = Field(default=None, gt=0, lt=1)
    """The same for specificity. Give only one of the two."""
    calibrate: bool = False
    """Applies Platt scaling to the log-odds. Alone, it changes the probabilities and no prediction."""
    by: Literal["shared", "site"] = "shared"
    """With `site`, each site has its own intercept, shrunk toward the others', under one slope. It has its
    own threshold from 10 validation cases of the class aimed at (or aim / (1 - aim), if that is more), and
    otherwise the shared one, with a warning."""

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
