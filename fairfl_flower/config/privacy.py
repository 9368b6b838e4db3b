"""`privacy`: what an experiment asks for, and what a site allows whatever is asked."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from fairfl_flower.config.section import Section

Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
# A group with fewer examples than this in a split is left out of what the site reports.
MinCount = Annotated[int, Field(ge=0)]


class PrivacySettings(Section):
    # Laplace noise on MWR's group likelihoods, and on nothing else. 0 reveals nothing.
    likelihood_epsilon: float | None = Field(default=None, ge=0)


class SiteLimits(Section):
    """From the site's own file. No experiment overrides them."""

    # For all runs together. A site that has a budget joins only runs with `privacy.epsilon`.
    epsilon: PositiveFloat | None = None
    delta: Delta = 1e-5
    min_count: MinCount = 0

    @model_validator(mode="after")
    def _delta_needs_epsilon(self) -> Self:
        if self.epsilon is None and self.delta != type(self).model_fields["delta"].default:
            raise ValueError("delta sets no budget without epsilon")
        return self
