"""The 1,797 8x8 digits that ship with scikit-learn (Alpaydin and Kaynak, UCI)."""

import numpy as np
from sklearn.datasets import load_digits

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError


def read(settings: DatasetSettings) -> Source:
    """The 1,797 8x8 digits that ship with scikit-learn (Alpaydin and Kaynak, UCI). It is the default.

    It brings its own scenario, under whatever you set: the digits 3 and 8 are rare, the last two fifths of
    the sites have noise 0.25, and `mlp` trains for 20 rounds. That scenario was made to suit MWR, so it does
    not rank methods.
    """
    if settings.path:
        raise UserError("dataset.path is set, but toy-digits is built in. Set dataset.name too.")
    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)[:, None]
    return Source(pixels, digits.target.astype(np.int64), tuple("0123456789"), mean=(0.3,), std=(0.4,))
