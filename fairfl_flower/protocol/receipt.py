"""What a private site says, with every reply, that it has spent.

It follows from the settings, the noised size and the ledger, so it costs nothing.
"""

from pydantic import BaseModel

from fairfl_flower.config.privacy import Unit

# What epsilon does not protect. docs/privacy-and-security.md has the reasons.
PUBLIC = (
    "the names of the sites, classes and groups",
    "a table's column names and types",
    "the inputs' shape, how they are read, and which splits the data gives",
    "whether and when a site replies",
)


class Training(BaseModel):
    # Of the training steps alone.
    epsilon: float
    steps: int
    noise_multiplier: float
    sampling_rate: float


class AllRuns(BaseModel):
    """Every run in the site's ledger, this one included."""

    runs: int
    epsilon: float | None
    delta: float
    budget: float | None
    # `patient` only if that was the unit of every run.
    unit: Unit = "record"


class Receipt(BaseModel):
    epsilon: float
    delta: float
    unit: Unit = "record"
    covered: list[str]
    training: Training
    all_runs: AllRuns
