"""One disagreement, and one site's view of a column."""

from dataclasses import dataclass, field
from typing import Literal

from fairfl_flower.datasets.profiles import Piles
from fairfl_flower.datasets.summaries import Column, Moments
from fairfl_flower.trees import Tree

Kind = Literal["labels", "levels", "name", "absent", "pile", "constant", "scale"]
# Stands in a `recode` where only the site's codebook can tell the value.
BLANK = "..."


@dataclass(frozen=True)
class Disagreement:
    kind: Kind
    column: str
    # Those that depart from the others.
    sites: tuple[str, ...]
    # What was found, and its likely cause.
    text: str
    # The reading keys that would mend it at those sites.
    mend: Tree = field(default_factory=dict)
    # Whether those keys would do no harm at the other sites.
    suits_all: bool = False
    # Whether no run could make sense of it.
    stops: bool = False


@dataclass(frozen=True)
class View:
    column: Column
    piles: Piles | None
    # Whether the figures carry privacy noise.
    noised: bool

    @property
    def measured(self) -> Moments:
        """Of the numbers that are no marks."""
        return self.piles.others if self.piles else self.column.moments

    @property
    def is_constant(self) -> bool:
        moments = self.column.moments
        return moments.count > 0 and not self.noised and moments.std <= 1e-7 * abs(moments.mean)

    @property
    def codes(self) -> tuple[int, ...]:
        """The codes of a yes-or-no column. Its mean fixes its variance, which gives it away."""
        moments = self.measured
        if moments.count and not self.noised and not self.is_constant:
            for low, high in ((0, 1), (1, 2), (-1, 1)):
                if abs(moments.std**2 - (moments.mean - low) * (high - moments.mean)) < 1e-9:
                    return low, high
        return ()
