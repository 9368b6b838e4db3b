"""summary.json as the report reads it. Keys that it does not know are ignored."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from fairfl_flower.config.targets import LABEL, TaskName
from fairfl_flower.errors import UserError
from fairfl_flower.metrics.fairness import METRICS, SMALL_GROUP
from fairfl_flower.protocol.receipt import AllRuns, Training
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.report.since import AgainstEarlier, Drift
from fairfl_flower.storage import RUN_VERSION, require_version

Rate = Annotated[float, Field(ge=0, le=1)]
Model = TypeVar("Model", bound=BaseModel)


class Cell(BaseModel):
    """One group at one site."""

    # None if it was withheld.
    n: int | None
    # Of masks, the sum of the images' Dice.
    correct: int | float | None
    tpr: Rate | None
    ci: tuple[Rate, Rate] | None
    auc: float | None = None
    fpr: float | None = None

    @property
    def small(self) -> bool:
        return 0 < (self.n or 0) < SMALL_GROUP


class Risk(BaseModel):
    """Of some examples, the mean probability of the positive class, and the share that have it."""

    predicted: float
    observed: float
    ci: tuple[float, float] | None = None


class Calibration(Risk):
    bins: list[Risk] = []


class Comparator(BaseModel):
    n: int | None = None
    auc: float | None = None
    model_auc: float | None = None
    ci: dict[str, tuple[float, float] | None] = {}


class Figures(BaseModel):
    """Older runs have none of these."""

    auc: float | None = None
    dice: float | None = None
    brier: float | None = None
    ppv: float | None = None
    npv: float | None = None
    ci: dict[str, tuple[float, float] | None] = {}
    calibration: Calibration | None = None
    comparator: Comparator | None = None


class Level(Figures):
    """The examples with one value of an attribute."""

    classes: dict[str, Cell]
    count_noise: float = 0


class Decision(BaseModel):
    positive: str | None
    by: str = "shared"
    sensitivity: float | None = None
    specificity: float | None = None
    calibrate: bool = False
    rule: Rule | None = None


class Site(Figures):
    training_examples: int | None = None
    accuracy: Rate | None
    balanced_accuracy: float | None = None
    wtpr: Rate | None
    btpr: Rate | None
    tprd: Rate | None
    tprsd: Rate | None
    worst_group: str | None
    groups: dict[str, Cell]
    groups_held: list[str] = []
    withheld_groups: list[str] = []
    # Where groups are withheld, the figures over the others.
    reported_only: dict[str, Rate | None] | None = None
    count_noise: float = 0
    logit_offsets: list[float] | None = None
    # Whether it fine-tuned the shared model and kept the result, which its figures are then of.
    adapted: bool = False
    attributes: dict[str, dict[str, Level]] = {}
    strata: dict[str, Level] = {}
    # Each finding absent or present, and whether there is any.
    findings: dict[str, "Site"] = {}
    any_finding: "Site | None" = None
    decision: Rule | None = None

    @model_validator(mode="after")
    def _no_figure_lacks_a_group(self) -> Self:
        """Older runs stored the figures over the reported groups as the site's own."""
        if self.withheld_groups and self.accuracy is not None:
            self.reported_only, self.ci = {metric: getattr(self, metric) for metric in METRICS}, {}
            for key in (*METRICS, "balanced_accuracy", "worst_group"):
                setattr(self, key, None)
        return self

    @property
    def tested(self) -> bool:
        return self.accuracy is not None or bool(self.withheld_groups)

    def bound(self, metric: str) -> tuple[str, float] | None:
        """What is still known of a figure that a withheld group leaves undefined."""
        side = {"wtpr": "at most", "btpr": "at least", "tprd": "at least"}.get(metric)
        rate = (self.reported_only or {}).get(metric)
        return None if side is None or rate is None else (side, rate)


class Privacy(BaseModel):
    epsilon: float | None
    delta: float | None
    likelihood_epsilon: float | None = None
    unit: str = "record"
    covered: list[str] = []
    public: list[str] = []
    training: Training | None = None
    all_runs: AllRuns | None = None


class Event(BaseModel):
    round: int
    site: str | None
    kind: str
    text: str


class Cost(BaseModel):
    seconds: PositiveFloat
    bytes_down: PositiveInt
    bytes_up: int
    sealing_bytes: int
    sealing_seconds: float


class SecureAggregation(BaseModel):
    # The sites that kept their test results, and whether `overall` has the sum of their counts.
    withheld: list[str]
    withheld_in_overall: bool
    # How many of them fine-tuned the model, if `overall` has their results.
    adapted: int = 0


class Evaluation(BaseModel):
    run: str
    records: str
    drift: dict[str, Drift] = {}


class Continues(BaseModel):
    run: str
    without_epsilon: bool


class Summary(BaseModel):
    status: Literal["completed", "failed"]
    error: str | None
    strategy: str
    parts: list[str] = Field(default=[], alias="with")
    # Whether the sites are judged on models that the server never saw, and whether its own is of use.
    personal: bool = False
    has_global_model: bool = True
    task: TaskName = LABEL
    dataset: str
    model: str
    seed: int
    rounds_completed: int
    rounds_planned: int
    shared_test_set: bool
    sites: dict[str, Site] = Field(min_length=1)
    overall: Site | None = None
    beats_guessing: bool | None = None
    warnings: list[str] = []
    notes: list[str] = []
    privacy: dict[str, Privacy]
    secure_aggregation: SecureAggregation | None = None
    outcome: dict[str, Any]
    events: list[Event]
    cost: Cost
    positive_class: str | None = None
    comparator: str | None = None
    decision: Decision | None = None
    folds: list[Any] = []
    evaluation: Evaluation | None = None
    continues: Continues | None = None
    against_earlier: AgainstEarlier | None = None

    @property
    def with_own_model(self) -> list[str]:
        """The sites whose results are not those of the global model."""
        return [name for name, site in self.sites.items() if self.personal or site.adapted]

    @property
    def method(self) -> str:
        return " + ".join([self.strategy, *self.parts])

    @property
    def only_in_overall(self) -> list[str]:
        summed = self.secure_aggregation
        return summed.withheld if summed and summed.withheld_in_overall else []

    @property
    def uncounted(self) -> list[str]:
        """The sites whose test examples are in no figure."""
        return [
            name for name, site in self.sites.items() if not (site.tested or name in self.only_in_overall)
        ]

    @property
    def lacking(self) -> int:
        """How many sites have test examples that are in no figure."""
        return len({*self.uncounted, *(name for name, site in self.sites.items() if site.withheld_groups)})

    @property
    def adapted_sites(self) -> int:
        """How many were tested on a model that they fine-tuned."""
        unnamed = self.secure_aggregation.adapted if self.secure_aggregation else 0
        return unnamed + sum(site.adapted for site in self.sites.values())

    @property
    def is_calibrated(self) -> bool:
        return bool(self.decision and self.decision.calibrate and self.decision.rule)

    @property
    def decides_by_site(self) -> bool:
        """A site's entry holds the rule that it was tested with, which may be the shared one."""
        shared = self.decision and self.decision.rule
        return any(site.decision not in (None, shared) for site in self.sites.values())

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group for site in self.sites.values() for group in site.groups))

    def sites_worst_first(self) -> list[str]:
        """By the most that a site's worst TPR may be, so that one missed example leads no list."""
        most = {
            name: min((cell.ci[1] for cell in site.groups.values() if cell.ci), default=2)
            for name, site in self.sites.items()
        }
        return sorted(most, key=most.__getitem__)

    def groups_worst_first(self) -> list[str]:
        """By a group's lowest TPR at any site. Cells that are large enough to judge count first."""
        worst = dict.fromkeys(self.groups, (2, 0.0))
        for site in self.sites.values():
            for group, cell in site.groups.items():
                if cell.tpr is not None:
                    worst[group] = min(worst[group], (int(cell.small), cell.tpr))
        return sorted(worst, key=worst.__getitem__)


def read_summary(folder: Path) -> Summary:
    if (folder / "summary.json").is_file():
        return read_versioned(folder / "summary.json", Summary, RUN_VERSION)
    if (folder / "config.yaml").is_file() and (folder / "checkpoints").is_dir():
        raise UserError(f"The run in {folder} has not finished. If it was stopped: fairfl resume {folder}")
    cause = "it has no summary.json" if folder.is_dir() else "there is no such folder"
    raise UserError(f"{folder} is not a run folder: {cause}. Give the --out folder of a run or comparison.")


def read_versioned(path: Path, model: type[Model], newest: int) -> Model:
    with reading(path):
        content = json.loads(path.read_bytes())
        require_version(path, content["format_version"], newest)
        return model.model_validate(content)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file when it is absent or damaged."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.") from error
    except (AttributeError, KeyError, TypeError, ValueError, csv.Error, yaml.YAMLError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise UserError(f"{path} is damaged ({cause}). Restore it from a copy.") from error
