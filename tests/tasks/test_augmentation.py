import numpy as np
import pytest
import torch

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.datasets.augmentation import augmented
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.datasets.schema import Schema
from tests.tasks.made import disc, findings_settings, patients

SCHEMA = Schema(
    task="masks", classes=("background", "a", "b"), groups=(), shape=(1, 40, 40), mean=(0.2,), std=(0.5,)
)
MASKS = torch.tensor(2 * disc((40, 40), 13, 15, 8)).repeat(8, 1, 1)
BATCH = Batch((MASKS[:, None] * 0.4 - 0.2) / 0.5, MASKS, torch.arange(8))


@pytest.mark.parametrize("step", ["flip", "flip-vertical", "rotate", "shift", "zoom"])
def test_a_mask_moves_with_its_image_and_gains_no_class(step):
    inputs, masks, _ = augmented(BATCH, SCHEMA, [step], np.random.default_rng(0))
    assert masks.unique().tolist() == [0, 2]
    assert len(masks.unique(dim=0)) > 1
    bright = inputs[:, 0] * 0.5 + 0.2 > 0.4
    assert (bright != (masks > 0)).sum() < 0.3 * (masks != MASKS).sum()


def test_colour_leaves_the_mask_alone():
    inputs, masks, _ = augmented(BATCH, SCHEMA, ["colour"], np.random.default_rng(0))
    assert masks.equal(MASKS)
    assert len(inputs.unique(dim=0)) == len(inputs)


def test_only_images_are_augmented(tmp_path):
    patients().to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(UserError, match="is for images"):
        fairfl_flower.check(settings=findings_settings(tmp_path / "rows.csv") | {"training.augment": "flip"})
