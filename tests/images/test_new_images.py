import numpy as np
import pyarrow.parquet as pq
import pytest

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.readers.new_images import read_new
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import UserError
from tests.images.made import flat, save, save_all, save_parquet, shades
from tests.support import DATA, require


def trained_on(**dataset):
    """The source, and `read_new` for a run on it."""
    experiment = Experiment(dataset=dataset, clients={"count": 1})
    sites = simulated_sites(experiment, fresh=True)
    schema = agree({name: describe(data) for name, data in sites.items()})
    return sites["site-0"].source, lambda path: read_new(experiment.dataset, schema, path)


def test_one_dark_image_is_read_at_the_depth_and_size_of_training(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        values = rng.integers(4096 if number else 500, size=(20, 30), dtype=np.uint16)
        save(tmp_path / "ab"[number % 2] / f"{number:02}.png", values)
    source, read = trained_on(name="image-folder", path=tmp_path, image_size=12)
    ids, pixels = read(tmp_path / "a" / "00.png")
    assert ids == ["00.png"]
    np.testing.assert_array_equal(pixels, source.inputs[:1])
    ids, pixels = read(tmp_path)
    assert ids[:2] == ["a/00.png", "a/02.png"]
    np.testing.assert_array_equal(pixels, source.inputs)


@pytest.mark.parametrize(("name", "folder"), [("toy-digits", None), ("mnist", "MNIST")])
def test_a_file_of_a_built_in_sets_pixels(tmp_path, name, folder):
    source, read = trained_on(name=name, path=folder and require(DATA / folder))
    np.testing.assert_array_equal(read(save(tmp_path / "a.png", source.inputs[7, 0]))[1], source.inputs[7:8])


def test_real_parquet_rows_keep_their_file_names(tmp_path):
    for split in ("train", "test"):
        rows = pq.read_table(require(DATA / f"mnist_m/{split}-00000-of-00001.parquet")).slice(0, 30)
        pq.write_table(rows, tmp_path / f"{split}.parquet")
    source, read = trained_on(name="mnist-m", path=tmp_path, image_size=20)
    ids, pixels = read(tmp_path / "test.parquet")
    assert ids[:2] == ["00000000.png", "00000001.png"]
    np.testing.assert_array_equal(pixels, source.inputs[source.test])


def test_parquet_rows_without_names_are_numbered(tmp_path):
    save_parquet(tmp_path / "new.parquet", [flat(5), flat(6)], [-1, -1])
    ids, pixels = trained_on()[1](tmp_path)
    assert (ids, shades(pixels)) == (["new.parquet:1", "new.parquet:2"], [5, 6])


def test_missing_and_unreadable_input_is_named(tmp_path):
    _, read = trained_on()
    with pytest.raises(UserError, match="no file or folder"):
        read(tmp_path / "gone.png")
    with pytest.raises(UserError, match="no images in"):
        read(tmp_path)
    save_all(tmp_path, "a.png")
    (tmp_path / "b.png").touch()
    with pytest.raises(UserError, match=r"b\.png: it is damaged"):
        read(tmp_path)
