"""Files of several frames, and GIF."""

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset

import fairfl_flower
from fairfl_flower.datasets.images.decoding import decode_image
from tests.images.made import RAMP, flat, read, save, save_dicom, shades

FRAMES = [flat(shade) for shade in (10, 20, 30, 40, 50)]


def save_frames(path, frames):
    if path.suffix == ".dcm":
        return save_dicom(path, np.stack(frames))
    first, *rest = map(Image.fromarray, frames)
    return save(path, first, save_all=True, append_images=rest, lossless=True)


@pytest.mark.parametrize("suffix", [".dcm", ".tif", ".gif", ".png", ".webp"])
def test_one_frame_is_read_and_the_run_says_which(tmp_path, suffix):
    save_frames(tmp_path / "a" / f"1{suffix}", FRAMES)
    for keys, shade in (({}, 30), ({"frame": "first"}, 10), ({"frame": "last"}, 50)):
        source = read(tmp_path, **keys)
        assert shades(source.inputs) == [shade]
        assert f"only the {keys.get('frame', 'middle')} one" in source.notes[-1]


def test_a_grey_gif_is_grey(tmp_path):
    save(tmp_path / "a" / "1.GIF", RAMP)
    source = read(tmp_path)
    np.testing.assert_array_equal(source.inputs, [[RAMP]])
    assert not source.notes


def test_a_tiffs_thumbnail_is_no_frame(tmp_path):
    assert decode_image(save_frames(tmp_path / "a.tif", [flat(10), flat(99, 2)]), (1, 1, 1)).item() == 10


def test_an_enhanced_scan_has_its_rescale_and_windows_in_groups(tmp_path):
    def item(**elements):
        (each := Dataset()).update(elements)
        return each

    rescale = item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024)])
    windows = [item(FrameVOILUTSequence=[item(WindowCenter=at, WindowWidth=400)]) for at in (900, 40, -900)]
    stored = np.array([[[24, 864], [1064, 1264]]] * 3, np.uint16)
    groups = {"SharedFunctionalGroupsSequence": [rescale], "PerFrameFunctionalGroupsSequence": windows}
    pixels = decode_image(save_dicom(tmp_path / "a", stored, **groups), (1, 2, 2))
    assert pixels.tolist() == [[[0, 0], [128, 255]]]


def test_too_many_frames_are_refused_from_the_header(tmp_path):
    with pytest.raises(ValueError, match="10,001 frames pass the limit"):
        decode_image(save_dicom(tmp_path / "a", RAMP, NumberOfFrames=10_001), (1, 4, 4))


def test_predict_reads_the_frame_that_the_run_did(tmp_path, quick_run):
    for number in range(20):
        save(tmp_path / "data" / "ab"[number % 2] / f"{number}.png", flat(number))
    dataset = {"name": "image-folder", "path": str(tmp_path / "data"), "frame": "last"}
    run = quick_run({"dataset": dataset, "model.name": "mlp", "clients.count": 1, "training.rounds": 1})
    save_frames(tmp_path / "new" / "clip.gif", FRAMES)
    save(tmp_path / "new" / "last.png", FRAMES[-1])
    save(tmp_path / "new" / "middle.png", FRAMES[2])
    clip, last, middle = (row["p_a"] for row in fairfl_flower.predict(run["folder"], tmp_path / "new"))
    assert clip == pytest.approx(last) != middle
