"""`training`: the recipe that all methods share."""

import math
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section, Share

# Over a site's training data, in a whole run.
MAX_PASSES = 1_000_000
Augmentation = Literal["flip", "flip-vertical", "rotate", "shift", "zoom", "colour"]


class TrainingSettings(Section):
    rounds: int = Field(default=12, gt=0, le=MAX_PASSES)
    """The number of rounds. Rounds times local epochs may be at most 1,000,000."""
    local_epochs: int = Field(default=1, gt=0, le=MAX_PASSES)
    """A site's passes over its training data in a round."""
    batch_size: int = Field(default=128, gt=0, le=10**9)
    """The examples in a batch."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """SGD with momentum, or AdamW. The optimizer starts afresh in each round."""
    lr: PositiveFloat = 0.01
    """The learning rate."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's first beta."""
    weight_decay: float = Field(default=0, ge=0)
    """The optimizer's weight decay."""
    schedule: Literal["constant", "cosine"] = "constant"
    """How the learning rate changes over the rounds."""
    lr_decay: Share = 1
    """Multiplies the learning rate after each round."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` is mixed precision: weights and losses stay float32."""
    participation: Share = 1
    """The share of the sites that train in a round."""
    validate_every: PositiveInt = if_given(1)
    """The sites that do not train in a round validate the model only after every so many rounds, and at the
    end. In between they get no message, so a round's time follows the sites that train. `mwr-plus` steers by
    validation, and then sees less of it."""
    output: Literal["last", "mean"] = "last"
    """The run's model: the last round's, or the mean of all rounds'."""
    site_offsets: bool = False
    """Each site finishes by fitting its own offset for each class's logit, on its validation split."""
    steer_by: Literal["crossing", "attribute"] = if_given("crossing")
    """The groups that a method sees. `crossing` crosses the class with all of `dataset.groups`. `attribute`
    crosses it with each attribute apart, which keeps groups larger; an example then gets the mean of its
    groups' weights. Splits and test results stay those of the crossing."""
    augment: list[Augmentation] = if_given([])
    """Random changes to each training image; a mask moves with it. `flip` and `flip-vertical` mirror half the
    images. `rotate`, `shift` and `zoom` go up to 15 degrees, 10% and 15%, and fill with black. `colour`
    changes brightness, contrast and saturation by up to 20%."""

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

    def all_validate_in(self, round: int) -> bool:
        """A round validates the model of the round before."""
        return self.validate_every == 1 or (round > 1 and (round - 1) % self.validate_every == 0)

    def lr_in(self, round: int) -> float:
        """The step size throughout a round; the first round is 1."""
        elapsed = max(round - 1, 0)
        cosine = (1 + math.cos(math.pi * elapsed / self.rounds)) / 2 if self.schedule == "cosine" else 1
        return self.lr * cosine * self.lr_decay**elapsed
