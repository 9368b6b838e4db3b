"""`privacy`: what an experiment asks for, and what a site allows whatever is asked."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section

Unit = Literal["record", "patient"]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
# A group with fewer examples than this in a split is left out of what the site reports.
MinCount = Annotated[int, Field(ge=0)]


def _as_fingerprint(text: str) -> str:
    if not re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", text):
        raise ValueError("should be a key's fingerprint: SHA256: and 43 more characters")
    return text


Fingerprint = Annotated[str, AfterValidator(_as_fingerprint)]


class PrivacySettings(Section):
    epsilon: float | None = Field(default=None, ge=0.1, le=100)
    """Turns on differential privacy. It is each site's total for all that it releases in the run."""
    delta: Delta = 1e-5
    """The delta of the (epsilon, delta) guarantee. Keep it well under one over a site's number of records."""
    unit: Unit = "record"
    """What `epsilon` protects: one record, or all records of one `dataset.patient`. With `patient`, batch
    sizes and all reported counts are of patients, and each of a patient's k records counts for 1/k."""
    max_grad_norm: PositiveFloat = 1
    """The L2 norm to which DP-SGD clips each gradient."""
    likelihood_epsilon: float | None = Field(default=None, ge=0)
    """The MWR paper's mechanism: Laplace noise on the group likelihoods alone, which are uniform at 0. It is
    no guarantee for the run, since counts and updates get no noise and still show the groups' sizes."""
    min_count: MinCount = 0
    """A group with fewer examples in a split is left out of what a site reports."""
    secure_aggregation: bool = if_given(False)
    """The server learns only the sum of the sites' updates, likelihoods and steering statistics. It needs
    three or more sites in each round, and a method that works from sums."""
    withhold_results: bool = if_given(False)
    """With `secure_aggregation`, no site tells its own test results. The report has only their sum."""

    @property
    def required_epsilon(self) -> float:
        if self.epsilon is None:
            raise ValueError("privacy.epsilon is not set")
        return self.epsilon

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.epsilon is not None and self.likelihood_epsilon is not None:
            raise ValueError("epsilon covers the likelihoods too, so remove likelihood_epsilon")
        if self.epsilon is None and self.unit == "patient":
            raise ValueError("unit protects nobody without epsilon")
        return self

    @model_validator(mode="after")
    def _withholding_needs_sums(self) -> Self:
        if self.withhold_results and not self.secure_aggregation:
            raise ValueError("withhold_results hides nothing without secure_aggregation")
        return self


class SiteLimits(Section):
    """From the site's own file. No experiment overrides them."""

    epsilon: PositiveFloat | None = None
    """The site's budget for all runs together. The site then joins only runs with `privacy.epsilon`."""
    delta: Delta = 1e-5
    """The delta of that budget."""
    unit: Unit = "record"
    """With `patient`, the site joins only runs with `privacy.unit: patient`. It needs a budget, and the
    site's own `dataset.patient`."""
    min_count: MinCount = 0
    """A group with fewer examples in a split is left out of what the site reports."""
    classes: list[str] = Field(default_factory=list)
    """With a budget, the class names to tell the server, whatever the data holds. A record of another class
    is left out."""
    values: dict[str, list[str | None]] = Field(default_factory=dict)
    """The same for each group column. If `null` is listed, a record with another value counts as missing."""
    secure_aggregation: bool = False
    """The site trains only in runs with `privacy.secure_aggregation`."""
    withhold_results: bool = False
    """With `secure_aggregation`, the site's own test results stay with it, and so do its reader's notes."""
    peers: dict[str, Fingerprint] = Field(default_factory=dict)
    """With `secure_aggregation`, the only sites that it will sum with, each with its key's fingerprint. Get
    these from the sites themselves: without them, a lying server could make up the other sites."""

    @model_validator(mode="after")
    def _delta_needs_epsilon(self) -> Self:
        if self.epsilon is None and self.delta != type(self).model_fields["delta"].default:
            raise ValueError("delta sets no budget without epsilon")
        if self.epsilon is None and self.unit == "patient":
            raise ValueError("unit protects nobody without epsilon")
        if self.epsilon is None and (self.classes or self.values):
            raise ValueError("classes and values hide nothing without epsilon")
        return self

    @model_validator(mode="after")
    def _secure_aggregation_first(self) -> Self:
        if (self.withhold_results or self.peers) and not self.secure_aggregation:
            raise ValueError("withhold_results and peers hide nothing without secure_aggregation: true")
        return self
