"""A user's own loader, and the scaling of images and signals."""

import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import own
from fairfl_flower.datasets.inputs import model_inputs
from fairfl_flower.errors import UserError
from tests.tables.made import clinic, federation_of, inputs_of, training_rows

RNG = np.random.default_rng(0)
LABELS = ["a", "b"] * 50


@pytest.fixture
def loading(monkeypatch):
    def federate(loaded, clients=None, **dataset):
        load = loaded if callable(loaded) else lambda path: loaded
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(load=load))
        return federation_of({"name": "mine:load", **dataset}, clients)

    return federate


@pytest.mark.parametrize(
    ("inputs", "kind", "unit"),
    [
        (RNG.integers(0, [[[50]], [[150]], [[250]]], (100, 3, 6, 6), np.uint8), "image", 255),
        (RNG.normal([[5], [-300]], [[1], [40]], (100, 2, 30)), "signal", 1),
    ],
)
def test_channels_are_scaled_by_the_training_examples(loading, inputs, kind, unit):
    sites, schema = loading({"inputs": inputs, "labels": LABELS, "who": np.arange(100) // 2}, patient="who")
    channels = inputs[training_rows(sites)].swapaxes(0, 1).reshape(inputs.shape[1], -1) / unit
    assert schema.kind == kind
    np.testing.assert_allclose([schema.mean, schema.std], [channels.mean(axis=1), channels.std(axis=1)])
    site = sites["site-0"]
    served = inputs_of(site, schema)
    np.testing.assert_array_equal(served, model_inputs(schema, inputs[site.rows["train"]]))
    expected = (inputs[site.rows["train"], 1] / unit - schema.mean[1]) / schema.std[1]
    assert served.dtype == np.float32
    np.testing.assert_allclose(served[:, 1], expected, atol=1e-5)


def test_a_memory_map_is_never_loaded_whole(loading, tmp_path):
    images = np.lib.format.open_memmap(tmp_path / "images.npy", "w+", np.uint8, (10_000, 1, 200, 200))
    tracemalloc.start()
    try:
        loading({"inputs": images, "labels": LABELS * 100}, {"count": 1})
        assert tracemalloc.get_traced_memory()[1] < images.nbytes / 5
    finally:
        tracemalloc.stop()


def test_a_data_frame_is_read_as_a_table_and_its_categories_stay_so(loading, tmp_path):
    def load(path):
        assert path == tmp_path
        return clinic().assign(ward=[1, 2] * 100).astype({"ward": "category"})

    _, schema = loading(load, path=tmp_path, label="outcome")
    assert [feature.categories for feature in schema.features] == [None, None, ("F", "M"), ("1", "2")]


def test_new_inputs_come_from_the_same_loader(loading, tmp_path):
    numbers = RNG.normal(size=(100, 3))
    _, schema = loading(
        lambda path: {"inputs": numbers[:2], "id": "xy"} if path else {"inputs": numbers, "labels": LABELS}
    )
    ids, raw = own.read_new(DatasetSettings(name="mine:load"), schema, tmp_path)
    assert ids == ["x", "y"]
    np.testing.assert_allclose(model_inputs(schema, raw), (numbers[:2] - schema.mean) / schema.std, atol=1e-5)


@pytest.mark.parametrize(
    ("loaded", "cause"),
    [
        (lambda path: 1 / 0, r"mine:load\(None\) failed \(ZeroDivisionError"),
        ((1, 2), "returned a tuple"),
        ({"x": 1, "y": 2}, "returned the keys x, y"),
        ({"inputs": np.zeros((100, 1, 8, 8), np.int64), "labels": LABELS}, "int64 of shape.*uint8 or float"),
        ({"inputs": np.zeros((100, 8, 8, 3), np.uint8), "labels": LABELS}, "channels last"),
        ({"inputs": np.full((100, 1, 8), np.nan), "labels": LABELS}, "signal 0, 1.* holds NaN"),
        ({"inputs": [[1], [1, 2]], "labels": LABELS}, "not one array"),
        ({"inputs": np.zeros((99, 2)), "labels": LABELS}, r"'labels' has shape \(100,\). Give 99"),
        ({"inputs": np.zeros((100, 2)), "labels": [*LABELS[1:], None]}, "no label in row 99"),
    ],
)
def test_a_loaders_mistake_is_named(loading, loaded, cause):
    with pytest.raises(UserError, match=cause):
        loading(loaded)
