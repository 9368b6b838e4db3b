"""What every layout of labelled images comes down to."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairfl_flower.config.images import ImageOptions
from fairfl_flower.datasets.images.sets import ImageSet, decode_as_suits
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError


@dataclass(frozen=True)
class LabelledImages:
    images: ImageSet
    labels: np.ndarray
    classes: tuple[str, ...]
    # "train", "validation" or "test" for each image. Without splits of its own, all are "train".
    splits: np.ndarray
    details: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    # In place of the labels and classes.
    targets: Targets | None = None

    def source(self, options: ImageOptions) -> Source:
        if "train" not in self.splits:
            raise UserError(
                "dataset.path holds validation or test images, but none to train on. "
                "Name the folder that holds all the splits."
            )
        inputs, preprocessing, notes = decode_as_suits(self.images, options)
        source = Source(
            inputs,
            self.labels.astype(np.int64),
            self.classes,
            test=self.splits == "test" if "test" in self.splits else None,
            validation=self.splits == "validation" if "validation" in self.splits else None,
            details=None if self.details is None else self.details.reset_index(drop=True),
            preprocessing=preprocessing,
            notes=self.notes + notes,
        )
        return source.with_targets(self.targets) if self.targets else source
