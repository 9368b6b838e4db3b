"""`training`: the recipe that all methods share."""

import math
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section, Share

# Over a site's training data, in a whole run.
MAX_PASSES = 1_000_000
Augmentation = Literal["flip", "flip-vertical", "rotate", "shift", "zoom", "colour"]


class TrainingSettings(Section):
    rounds: int = Field(default=12, gt=0, le=MAX_PASSES)
    local_epochs: int = Field(default=1, gt=0, le=MAX_PASSES)
    batch_size: int = Field(default=128, gt=0, le=10**9)
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: PositiveFloat = 0.01
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0)
    schedule: Literal["constant", "cosine"] = "constant"
    lr_decay: Share = 1
    # bfloat16 is mixed precision: weights and losses stay float32.
    precision: Literal["float32", "bfloat16"] = "float32"
    # The share of the sites that train in a round.
    participation: Share = 1
    # The run's model: the last round's, or the mean of all rounds'.
    output: Literal["last", "mean"] = "last"
    # Each site finishes by fitting its own offset for each class's logit, on its validation split.
    site_offsets: bool = False
    # The groups that a method sees: the crossing of `dataset.groups`, or each attribute's own.
    steer_by: Literal["crossing", "attribute"] = if_given("crossing")
    # Random changes to each training image.
    augment: list[Augmentation] = if_given([])

    @field_validator("augment", mode="before")
    @classmethod
    def _steps_as_typed(cls, given: Any) -> Any:
        steps = [given] if isinstance(given, str) else given
        if not isinstance(steps, list | tuple):
            raise ValueError("should list the changes, as in [flip, rotate, shift, zoom, colour]")
        return [str(each).strip().lower().replace("color", "colour").replace("_", "-") for each in steps]

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if (passes := self.rounds * self.local_epochs) > MAX_PASSES:
            raise ValueError(f"rounds times local_epochs is {passes:,}, and the limit is {MAX_PASSES:,}")
        return self

    def lr_in(self, round: int) -> float:
        """The step size throughout a round; the first round is 1."""
        elapsed = max(round - 1, 0)
        cosine = (1 + math.cos(math.pi * elapsed / self.rounds)) / 2 if self.schedule == "cosine" else 1
        return self.lr * cosine * self.lr_decay**elapsed
