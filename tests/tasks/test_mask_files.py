"""Masks as people save and name them."""

import numpy as np
import pytest
from PIL import Image

from fairfl_flower import UserError
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from tests.tasks.made import disc, save

SIZE = (48, 48)
ONE = disc(SIZE, 20, 22, 11)
TWO = ONE + 2 * disc(SIZE, 39, 38, 7)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)


def palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(np.ravel(colours).tolist())
    return image


def read(folder, masks, **keys):
    """`masks` go by their files' names, each of which starts with a letter that names its image."""
    for name, pixels in masks.items():
        save(folder / "images" / f"{name[0]}.png", np.full(SIZE, 90, np.uint8))
        save(folder / "masks" / name, pixels)
    return read_source(DatasetSettings(name="image-folder", path=folder, masks="masks", **keys))


def test_every_way_of_saving_gives_the_same_mask(tmp_path):
    white = ONE * 255
    saved = {
        "a.png": ONE,
        "b.png": white,
        "c.png": palette(ONE),
        "d.png": np.dstack([white] * 3),
        "e.gif": white,
        "f.jpg": white,
        "g.jpg": COLOURS[ONE],
        "h.tif": ONE.astype(bool),
        "i.png": ONE.astype(np.uint16) * 65535,
        "j.bmp": COLOURS[ONE],
        "k.png": np.dstack([0 * ONE] * 3 + [white]),
        "l.png": palette(1 - ONE, [[255] * 3, [0] * 3]),
        "m.webp": white,
        "n.tif": ONE.astype(np.float32),
        "o.png": np.dstack([COLOURS[ONE], ONE * 100]),
    }
    source = read(tmp_path, saved)
    assert source.classes == ("background", "lesion")
    assert [name for name, mask in zip(saved, source.targets, strict=True) if (mask != ONE).any()] == []


def test_a_jpeg_that_was_saved_again_as_png_is_one_class(tmp_path):
    save(tmp_path / "lossy.jpg", ONE * 255)
    source = read(tmp_path / "set", {"a.png": Image.open(tmp_path / "lossy.jpg"), "b.jpg": 0 * ONE})
    assert (source.targets == [ONE, 0 * ONE]).all()


@pytest.mark.parametrize("saved", [TWO, TWO * 100, palette(TWO, COLOURS[[0, 2, 1]]), COLOURS[[0, 2, 1]][TWO]])
def test_several_classes(tmp_path, saved):
    source = read(tmp_path, {"a.png": saved, "b.gif": saved})
    assert len(source.classes) == 3
    assert (source.targets == TWO).all()


def test_one_class_in_each_file_is_still_two_classes(tmp_path):
    assert read(tmp_path, {"a.png": ONE, "b.png": 2 * ONE}).classes == ("background", "1", "2")


def test_named_classes_join_values_colours_and_jpeg(tmp_path):
    greys = np.array([0, 128, 255], np.uint8)[TWO]
    saved = {"a.png": TWO, "b.png": COLOURS[TWO], "c.png": palette(TWO, COLOURS // 2), "d.jpg": greys}
    classes = {"liver": [1, "#FF0000", 128], "tumour": [2, "#00ff00", 255]}
    source = read(tmp_path, saved, mask_classes=classes)
    assert source.classes == ("background", "liver", "tumour")
    assert (source.targets == TWO).all()


@pytest.mark.parametrize("size", [7, 20, 100])
def test_resizing_invents_no_class(tmp_path, size):
    source = read(tmp_path, {"a.png": 2 * ONE, "b.png": TWO}, image_size=size)
    assert np.unique(source.targets[0]).tolist() == [0, 2]


def test_a_lesion_that_shrinks_away_is_told(tmp_path):
    source = read(tmp_path, {"a.png": disc(SIZE, 0, 0, 1), "b.png": ONE}, image_size=8)
    assert any("1 masks mark so little" in note for note in source.notes)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("a_mask.png", {}),
        ("a-Seg.TIF", {}),
        ("a_segmentation.png", {}),
        ("a.roi.png", {"mask_pattern": "{}.roi"}),
    ],
)
def test_pairing_by_stem(tmp_path, name, keys):
    assert (read(tmp_path, {name: ONE}, **keys).targets == ONE).all()


def test_images_and_masks_in_one_folder(tmp_path):
    for name, pixels in {"1.png": 0 * ONE, "1_mask.png": ONE, "10.png": ONE, "mask_10.png": 0 * ONE}.items():
        save(tmp_path / name, pixels)
    source = read_source(DatasetSettings(name="image-folder", path=tmp_path, images=".", masks="."))
    assert (source.targets == [ONE, 0 * ONE]).all()


def test_a_table_gives_attributes_in_its_own_order(tmp_path):
    (tmp_path / "t.csv").write_text("file,sex\nb,F\na.png,M\n")
    source = read(tmp_path, {"a.png": ONE, "b.png": 0 * ONE}, table="t.csv")
    assert source.details[["sex", "lesion_size"]].to_numpy().tolist() == [["F", 0], ["M", ONE.mean()]]


@pytest.mark.parametrize(
    ("saved", "keys", "message"),
    [
        ({"a_roi.png": ONE}, {}, "images/a.png has no mask\n.*masks/a_roi.png has no image"),
        ({"a.png": ONE, "a_mask.png": ONE}, {}, "images/a.png has several masks"),
        ({"a.png": ONE[:40]}, {}, "a.png: it has 48x40 pixels, but a.png has 48x48"),
        ({"a.jpg": ONE}, {}, "a.jpg: it is so dark"),
        ({"a.jpg": TWO * 120}, {}, "a.jpg: .* several classes"),
        ({"a.png": TWO}, {"mask_classes": {"liver": 1}}, "a.png: it holds 2"),
        ({"a.png": ONE + 7}, {}, "No mask has a black background"),
        ({"a.png": ONE}, {"images": "pictures"}, "no images in a folder 'pictures'"),
    ],
)
def test_bad_masks_are_named(tmp_path, saved, keys, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, saved, **keys)
