"""`privacy`: what an experiment asks for, and what a site allows whatever is asked."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from fairfl_flower.config.section import Section

Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
# A group with fewer examples than this in a split is left out of what the site reports.
MinCount = Annotated[int, Field(ge=0)]


class PrivacySettings(Section):
    # One total for each site, over all that it releases in the run.
    epsilon: float | None = Field(default=None, ge=0.1, le=100)
    delta: Delta = 1e-5
    # Each example's gradient is clipped to this length.
    max_grad_norm: PositiveFloat = 1
    # Laplace noise on MWR's group likelihoods; at 0 they are uniform. Counts and updates get no noise, and
    # still show how large the groups are.
    likelihood_epsilon: float | None = Field(default=None, ge=0)
    min_count: MinCount = 0

    @property
    def required_epsilon(self) -> float:
        if self.epsilon is None:
            raise ValueError("privacy.epsilon is not set")
        return self.epsilon

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.epsilon is not None and self.likelihood_epsilon is not None:
            raise ValueError("epsilon covers the likelihoods too, so remove likelihood_epsilon")
        return self


class SiteLimits(Section):
    """From the site's own file. No experiment overrides them."""

    # For all runs together. A site that has a budget joins only runs with `privacy.epsilon`.
    epsilon: PositiveFloat | None = None
    delta: Delta = 1e-5
    min_count: MinCount = 0
    # The names to tell the server, whatever the data holds. A record of another class is left out.
    classes: list[str] = Field(default_factory=list)
    # The same for each group column. If null is listed, a record with another value counts as missing.
    values: dict[str, list[str | None]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _delta_needs_epsilon(self) -> Self:
        if self.epsilon is None and self.delta != type(self).model_fields["delta"].default:
            raise ValueError("delta sets no budget without epsilon")
        if self.epsilon is None and (self.classes or self.values):
            raise ValueError("classes and values hide nothing without epsilon")
        return self
