"""A site's records, as its client reaches them without differential privacy. gate.py has the private way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from fairfl_flower.clients import adversaries
from fairfl_flower.clients.release import Release
from fairfl_flower.clients.state import SiteState
from fairfl_flower.config import Experiment
from fairfl_flower.config.privacy import SiteLimits
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.joined import joined
from fairfl_flower.datasets.schema import Schema, describe
from fairfl_flower.datasets.splitting.splits import SPLITS, SiteData
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.trees import Tree

NOT_POOLED = "it holds only its own records, so they can be pooled only in a simulation"
# A simulated site with fewer training examples computes a reply again as quickly as it would store it.
WORTH_STORING = 256
# From the splits by name, and the way out for their statistics, to a reply.
Work = Callable[[dict[Any, Any], Release], Tree]


@dataclass(frozen=True)
class Records:
    read: Callable[[], SiteData]
    state: SiteState
    experiment: Experiment
    limits: SiteLimits
    # Every site's data, which only a simulation has.
    everyones: Callable[[], Iterable[SiteData]] | None = field(default=None, kw_only=True)
    # Told with the description. They must follow from the settings alone.
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def min_count(self) -> int:
        return max(self.experiment.privacy.min_count, self.limits.min_count)

    def describe(self) -> Tree:
        data = replace(self.read(), notes=(*self.notes, *self.read().notes)) if self.notes else self.read()
        return describe(data, self.min_count).model_dump()

    def answer(
        self, round: int, name: str, schema: Schema, work: Work, *, with_test: bool
    ) -> tuple[Tree, int]:
        """The reply, which is the same if asked for again, and the training size as the site has told it."""
        data = self.read()

        def compute() -> Tree:
            return work(self._examples(data, schema, with_test), Release(self.min_count))

        size, privacy = len(data.rows["train"]), self.experiment.privacy
        # Noise must not be drawn again, and a closing sum is of the stored test reply.
        must_store = privacy.likelihood_epsilon is not None or privacy.secure_aggregation
        recomputes = self.everyones is not None and not must_store and size < WORTH_STORING
        return compute() if recomputes else self.state.once(round, name, compute), size

    def pooled(self, schema: Schema) -> Examples:
        """All the sites' training splits as one."""
        if self.everyones is None:
            raise Refusal(NOT_POOLED)
        return joined([self._examples(data, schema, with_test=False)["train"] for data in self.everyones()])

    def _examples(self, data: SiteData, schema: Schema, with_test: bool) -> dict[Any, Examples]:
        splits = {split: Examples.of(data, split, schema) for split in SPLITS[:2]}
        if with_test:
            splits["test"] = Examples.of(data, "test", schema.crossed())
        adversary = self.experiment.clients.adversaries.get(data.name)
        return splits | {"train": adversaries.poison(splits["train"], adversary)}
