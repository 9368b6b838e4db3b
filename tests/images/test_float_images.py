"""Images that a user's loader returns as floats."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower.errors import UserError
from tests.support import assert_same_weights

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 1, 6, 6), np.uint8)
SETTINGS = {"dataset.name": "mine:load", "model.name": "mlp", "clients.count": 2, "training.rounds": 1}


@pytest.fixture
def returning(monkeypatch):
    def install(inputs, **more):
        loaded = {"inputs": inputs, "labels": ["a", "b"] * 30, **more}
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(load=lambda path: loaded))

    return install


def test_floats_train_and_predict_as_their_bytes_do(returning, quick_run, tmp_path):
    runs, predictions = [], []
    for inputs, more in [
        (PIXELS, {}),
        (PIXELS / 255, {}),
        (PIXELS[:, 0] / np.float32(255), {"kind": "Image"}),
    ]:
        returning(inputs, **more)
        runs.append(quick_run(SETTINGS | {"clients.devices": {"site-1": {"blur": 1}}}))
        predictions.append([row["p_a"] for row in fairfl_flower.predict(runs[-1]["folder"], tmp_path)])
        assert_same_weights(runs[0], runs[-1], atol=1e-5)
        np.testing.assert_allclose(predictions[0], predictions[-1], atol=1e-5)


def test_the_run_says_what_it_took_three_axes_for(returning, quick_run):
    returning(PIXELS[:, 0] / 255)
    assert any("signals of 6 channels" in note and '"kind"' in note for note in quick_run(SETTINGS)["notes"])


def test_a_column_named_kind_is_still_a_column(returning):
    returning(PIXELS, kind=["x"] * 30 + ["y"] * 30)
    assert "a/x" in str(fairfl_flower.check(settings=SETTINGS | {"dataset.groups": ["kind"]}))


def test_values_past_white_train_but_take_no_sensor(returning, quick_run):
    returning(PIXELS * 8.0 - 1000)
    assert any("outside 0 to 1" in note for note in quick_run(SETTINGS)["notes"])
    with pytest.raises(UserError, match=r"clients.devices.site-1.*0 to 1"):
        quick_run(SETTINGS | {"clients.devices": {"site-1": {"noise_std": 0.1}}})


@pytest.mark.parametrize(
    ("inputs", "more", "cause"),
    [
        (PIXELS * np.nan, {}, "image 0, 1.* holds NaN"),
        (np.zeros((60, 6, 6, 3)), {}, "channels last"),
        (PIXELS / 255, {"kind": "picture"}, "'kind' is 'picture'.*image or signal"),
        (PIXELS / 255, {"kind": "signal"}, r"shape \(60, 1, 6, 6\), which is no signal"),
    ],
)
def test_a_mistake_is_named(returning, inputs, more, cause):
    returning(inputs, **more)
    with pytest.raises(UserError, match=cause):
        fairfl_flower.check(settings=SETTINGS)
