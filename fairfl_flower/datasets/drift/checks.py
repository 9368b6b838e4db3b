"""New inputs against those of training: a flag for each odd example, and a warning for each odd column."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fairfl_flower.datasets.drift import shifts
from fairfl_flower.datasets.drift.usual import Categories, Numbers, Usual
from fairfl_flower.datasets.inputs import unscaled
from fairfl_flower.datasets.names import places, some
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.summaries import Feature
from fairfl_flower.datasets.traits import traits_of, varying_channels

OUT_OF_RANGE, UNSEEN, MOSTLY_MISSING = "out of range", "unseen category", "mostly missing"
# An example is mostly missing if under half is filled, and under this share of what training's sparsest had.
SPARSER = 0.75
# Many small sites can each hold a category too rarely to tell it. Past this share, that is ordinary.
ORDINARY_UNKNOWN = 0.02
CHUNK_VALUES = 1 << 22


@dataclass
class Checked:
    count: int
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Example -> kind of flag -> the columns or traits.
    _found: dict[int, dict[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, usual: Usual, raw: Any) -> Self:
        """`raw` is what a reader returns."""
        checked = cls(len(raw))
        (checked._table if schema.kind == "table" else checked._arrays)(schema, usual, raw)
        return checked

    @property
    def flags(self) -> list[str]:
        """For each example, such as 'out of range: glucose, age; unseen category: ward'."""
        texts = [""] * self.count
        for place, kinds in self._found.items():
            texts[place] = "; ".join(
                f"{kind}: {some(names)}" if names else kind for kind, names in kinds.items()
            )
        return texts

    def _flag(self, which: np.ndarray, kind: str, *names: str) -> None:
        for place in np.flatnonzero(which).tolist():
            self._found.setdefault(place, {}).setdefault(kind, []).extend(names)

    def _flag_range(self, name: str, values: np.ndarray, usual: Numbers) -> None:
        low, high = usual.limits
        self._flag((values < low) | (values > high), OUT_OF_RANGE, name)

    def _table(self, schema: Schema, usual: Usual, frame: Any) -> None:
        from fairfl_flower.datasets.tables.columns import find_column, levels_of
        from fairfl_flower.datasets.tables.encoding import numbers_in

        filled, measured = np.zeros((2, len(frame)), np.int64)
        numbers, empty = {}, {}
        for feature in schema.features:
            name, column = feature.name, frame[find_column(frame, feature.name, "INPUT")]
            if feature.categories is None:
                known = ~np.isnan(values := numbers_in(column))
                measured += known
                self._flag_range(name, values, usual.numbers[name])
                numbers[name] = values[known]
            else:
                codes, levels = levels_of(column)
                known, new = codes >= 0, np.flatnonzero(np.array(places(levels, feature.categories)) < 0)
                unseen, share = np.isin(codes, new), usual.categories[name].unknown
                if share <= ORDINARY_UNKNOWN:
                    self._flag(unseen, UNSEEN, name)
                elif unseen.any():
                    self.notes.append(
                        f"Rows with a category of '{name}' that the model has no input for are not flagged, "
                        f"since over {share:.0%} of the training rows had one too."
                    )
                self.warnings += _of_unseen(feature, [levels[k] for k in new], unseen, usual.categories[name])
            filled += known
            empty[name] = ~known
        self.warnings += shifts.of_columns(numbers, usual.numbers, usual.noised)
        columns, complete = len(schema.features), sum(not each.flags_missing for each in schema.features)
        sparsest = max(complete, columns / 8) if usual.filled is None else usual.filled
        is_sparse = (2 * filled < columns) & (filled < SPARSER * sparsest)
        is_unmeasured = (measured == 0) & (2 * len(usual.numbers) >= columns)
        self._flag(is_blank := is_sparse | is_unmeasured | (filled == 0), MOSTLY_MISSING)
        # A stray empty row says nothing about its columns.
        counted = ~is_blank if is_blank.sum() < shifts.FEWEST_OUT_OF_RANGE else np.ones_like(is_blank)
        for name, cells in empty.items():
            gaps = int(cells[counted].sum())
            self.warnings += shifts.of_gaps(name, gaps, int(counted.sum()), usual.gaps.get(name))

    def _arrays(self, schema: Schema, usual: Usual, raw: Any) -> None:
        step, parts, counts = max(CHUNK_VALUES // int(np.prod(schema.shape)), 1), [], []
        for start in range(0, len(raw), step):
            values = unscaled(schema, raw[start : start + step]).numpy()
            parts.append(traits_of(values))
            counts.append(varying_channels(values))
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for name in filter(found.__contains__, usual.numbers):
            self._flag_range(name, found[name], usual.numbers[name])
        varying, channels = np.concatenate(counts), schema.shape[0]
        sparsest = channels if usual.filled is None else usual.filled
        self._flag((2 * varying < channels) & (varying < SPARSER * sparsest), MOSTLY_MISSING)
        self.warnings += shifts.of_traits(found, usual.numbers, schema.kind)


def _of_unseen(feature: Feature, new: list[str], rows: np.ndarray, usual: Categories) -> Iterator[str]:
    """Training too may have held categories that were too rare to become inputs."""
    count = int(rows.sum())
    if count >= shifts.LEAST_SHARE * len(rows) and (
        not usual.rare or shifts.is_beyond_chance(count, len(rows), usual.rare + shifts.LEAST_SHARE / 2)
    ):
        yield (
            f"'{feature.name}' has {some(new)} in {count:,} of {len(rows):,} rows, but the model knows only "
            f"{some(feature.categories or ())}. If that is another spelling, use dataset.recode."
        )
