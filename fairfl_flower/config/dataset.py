"""`dataset`: what is learned."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from fairfl_flower.config.clients import MAX_SITES
from fairfl_flower.config.images import ImageOptions
from fairfl_flower.config.reading import Reading, SiteSource, if_given
from fairfl_flower.config.section import Name, Share
from fairfl_flower.config.signals import SignalOptions
from fairfl_flower.config.targets import FINDINGS, LABEL, MASK_KEYS, MASKS, TargetOptions

MAX_FOLDS = 20
# Checked before the union is tried, so that a mistake is told once.
SiteEntry = Annotated[
    str | SiteSource,
    BeforeValidator(lambda given: SiteSource.model_validate(given) if isinstance(given, Mapping) else given),
]


class DatasetSettings(Reading, ImageOptions, SignalOptions, TargetOptions):
    name: Name = "toy-digits"
    """The reader: `csv` (any table), `image-folder`, `wfdb`, a public data set, or `my.module:loader`."""
    path: Path | None = None
    """The data's file or folder, which is only ever read. Without it, `mnist`, `fashion-mnist` and `cifar10`
    are downloaded to `~/.cache/fairfl-flower`."""
    sites: dict[str, SiteEntry] = Field(default_factory=dict, max_length=MAX_SITES)
    """Each site's own file or folder, relative to `path`. An entry may also be a mapping of `path` and the
    keys that say how that site's table is read; they add to those for all sites, and win where they
    differ."""
    offered_as: str | None = if_given(None)
    """Picks one of a deployed site's data sets, by its name under `datasets` in the site file. A simulation
    ignores it."""
    validation_share: float = Field(default=0.1, ge=0, lt=1)
    """The share of each site's training data that is held out for validation. With 0 there are no learning
    curves, and nothing can steer by validation."""
    test_share: float = Field(default=0.2, gt=0, le=1)
    """The share that is held out for testing, if the data has no test split of its own. With 1, `fairfl
    evaluate` tests every record."""
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = if_given(None)
    """Cross-validates with this many folds, so that every record is tested once, then fits on all the
    data."""
    fold: PositiveInt | None = if_given(None)
    """Runs only this fold, counted from 1."""
    rare_classes: dict[str, Share] = Field(default_factory=dict)
    """Makes classes rare: for each, the share of its training examples to keep. The other splits stay
    whole."""
    task: str | None = None
    """Which of a public data set's tasks to learn, such as `findings` or `masks`."""
    table: str | None = None
    """A table that lists the images or records with their labels, relative to `path`."""
    file: str | None = None
    """That table's column of file names. By default `file`, `filename`, `file_name`, `path` or `image`."""
    label: str | None = None
    """The column of classes. It is not a feature."""
    groups: list[str | dict[str, list[float]]] = Field(default_factory=list)
    """The attributes that are crossed with the classes to make the groups. They stay features unless they are
    in `drop`. `{age: [40, 65]}` makes the bins `age<40`, `40<=age<65` and `age>=65`."""
    audit: list[str | dict[str, list[float]]] = if_given([])
    """Like `groups`, but only reported: these attributes change neither the splits nor the training."""
    comparator: str | None = if_given(None)
    """The column of an existing score, which is reported beside the model and is not a feature. Higher must
    mean likelier to be positive; `multiply` by -1 reverses a score."""
    patient: str | None = None
    """The column of patient ids. No patient then crosses a split or a site. It is not a feature."""
    site: str | None = None
    """The column that says which site holds a row. It is not a feature."""
    split: str | None = None
    """A column that holds `train`, `validation` (also `valid`, `val` or `dev`) or `test`."""
    drop: list[str] = Field(default_factory=list)
    """Columns that the model must not see. With `sites`, some files may lack them."""
    categorical: list[str] = Field(default_factory=list)
    """Columns whose numbers are codes for categories."""
    features: list[str] = if_given([])
    """The only columns that the model sees. By default it sees every column that has no other role."""
    unlabelled: Literal["refuse", "skip"] = if_given("refuse")
    """What becomes of a row without a label: the run is refused, or the row is counted and skipped."""

    @property
    def is_own(self) -> bool:
        """Whether it is a user's data, of which we know nothing and for which there is no recipe."""
        return self.name in ("csv", "image-folder", "wfdb") or ":" in self.name

    @property
    def predicts(self) -> str:
        """The task, as far as the keys tell it."""
        named = (self.task or "").casefold()
        return (
            FINDINGS
            if self.findings or named == FINDINGS
            else MASKS
            if self.masks or named == MASKS
            else LABEL
        )

    @property
    def cross_validates(self) -> bool:
        """Whether a run tests each fold in turn, and then fits its model on all the data."""
        return self.folds is not None and self.fold is None

    @property
    def only_tests(self) -> bool:
        return self.test_share == 1

    @property
    def group_columns(self) -> list[tuple[str, list[float]]]:
        """Each column of `groups`, with its bins' edges if it has any."""
        return _with_edges(self.groups)

    @property
    def audit_columns(self) -> list[tuple[str, list[float]]]:
        return _with_edges(self.audit)

    @property
    def named_columns(self) -> list[str]:
        roles = (self.label, self.patient, self.site, self.split, self.file, self.comparator)
        groups = (name for name, _ in self.group_columns + self.audit_columns)
        return [*filter(None, roles), *self.findings, *groups, *self.drop, *self.categorical, *self.features]

    @property
    def site_sources(self) -> dict[str, SiteSource]:
        return {
            name: SiteSource(path=each) if isinstance(each, str) else each
            for name, each in self.sites.items()
        }

    def at_site(self, name: str) -> Self:
        """The settings by which one of `sites` is read."""
        own = self.site_sources[name]
        return self.model_copy(update={"path": (self.path or Path()) / own.path, **dict(own.over(self))})

    @field_validator("drop", "categorical", "features", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("groups", "audit", mode="before")
    @classmethod
    def _columns_or_bins(cls, given: Any) -> Any:
        entries = given if isinstance(given, list | tuple) else [given]
        for entry in entries:
            if isinstance(entry, str) or type(entry) is int:
                continue
            if not (isinstance(entry, dict) and entry and all(map(_are_edges, entry.values()))):
                raise ValueError("should list columns, with rising bin edges as in [sex, {age: [40, 65]}]")
        return entries

    @model_validator(mode="after")
    def _sites_are_named_once(self) -> Self:
        if self.sites and self.site:
            raise ValueError("give either site (a column) or sites (a file for each), not both")
        if not self.path and not all(Path(each.path).is_absolute() for each in self.site_sources.values()):
            raise ValueError("sites needs path, the folder that holds the sites' files")
        return self

    @model_validator(mode="after")
    def _folds_are_possible(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError(f"fold {self.fold} needs folds, their number, to be at least that")
        if self.folds and self.split:
            raise ValueError(
                "give either split or folds, not both: folds would train on the rows that split keeps for "
                "testing. To cross-validate, list that column in drop instead"
            )
        return self

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        if len(given := [key for key in (LABEL, FINDINGS, MASKS) if getattr(self, key)]) > 1:
            raise ValueError(f"give one of {' and '.join(given)}: each says what is predicted")
        if self.predicts != MASKS and (keys := self.model_dump(include=set(MASK_KEYS))):
            raise ValueError(f"{next(iter(keys))} needs masks, the folder that holds the masks")
        others = {name.casefold() for name in (*self.features, *(name for name, _ in self.group_columns))}
        if both := [name for name in self.findings if name.casefold() in others]:
            raise ValueError(f"remove '{both[0]}' from features and groups: it is among the findings")
        return self

    @model_validator(mode="after")
    def _label_is_no_feature(self) -> Self:
        if self.label and self.label.casefold() in map(str.casefold, self.features):
            raise ValueError(f"remove '{self.label}' from features: it is the label")
        if self.comparator and self.comparator.casefold() in map(str.casefold, self.features):
            raise ValueError(f"remove '{self.comparator}' from features: it is the comparator")
        return self


def _with_edges(given: list[str | dict[str, list[float]]]) -> list[tuple[str, list[float]]]:
    entries: list[dict[str, list[float]]] = [{each: []} if isinstance(each, str) else each for each in given]
    return [column for entry in entries for column in entry.items()]


def _are_edges(edges: Any) -> bool:
    numbers = isinstance(edges, list | tuple) and all(type(edge) in (int, float) for edge in edges)
    return numbers and len(edges) > 0 and all(low < high for low, high in pairwise(edges))
