import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairfl_flower.errors import UserError
from tests.images.made import RAMP, flat, png, read, save, save_all, save_dicom, save_parquet, shades


def labelled(source):
    return dict(zip(shades(source.inputs), np.array(source.classes)[source.labels], strict=True))


def test_class_folders_without_system_files(tmp_path):
    save_all(tmp_path, "b/1.PNG", "a/deep/2.png", "a/._2.png", "__MACOSX/a/2.png", ".thumbs/3.png")
    for name in (".DS_Store", "a/Thumbs.db", "a/Jane Doe.txt"):
        (tmp_path / name).write_text("x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    source = read(tmp_path)
    assert labelled(source) == {0: "b", 1: "a"}
    assert (source.test, source.validation) == (None, None)
    assert source.notes == ("Files that are not images are left out: 1.",)
    assert source.preprocessing == {"image_size": 8, "channels": 1, "bit_depth": 16}
    assert source.details.folder[0] == "deep"


@pytest.mark.parametrize("names", ["train valid test", "Training VAL Testing", "TRAIN validation Test"])
def test_split_folders(tmp_path, names):
    train, valid, test = names.split()
    save_all(tmp_path, f"{train}/cat/1.png", f"{train}/dog/1.png", f"{valid}/Dog/1.png", f"{test}/dog/1.png")
    source = read(tmp_path)
    assert len(source.classes) == 2
    assert [name.lower() for _, name in sorted(labelled(source).items())] == ["cat", "dog", "dog", "dog"]
    assert (shades(source.inputs[source.validation]), shades(source.inputs[source.test])) == ([2], [3])


def test_a_class_may_be_named_train(tmp_path):
    save_all(tmp_path, "bus/1.png", "train/1.png")
    assert labelled(read(tmp_path)) == {0: "bus", 1: "train"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images under"),
        (["a/1.png", "2.png"], "no class folder: 2.png"),
        (["train/a/1.png", "test/2.png"], "no class folder: test/2.png"),
        (["train/a/1.png", "extra/a/2.png"], "split 'train' beside extra"),
        (["set/train/a/1.png"], "just above the splits"),
        (["test/a/1.png"], "none to train on"),
    ],
)
def test_an_unclear_layout_is_explained(tmp_path, names, message):
    save_all(tmp_path, *names)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_all_kinds_of_file_load_from_one_folder(tmp_path):
    for mode in ("L", "P", "RGBA"):
        save(tmp_path / "a" / f"{mode}.png", Image.fromarray(RAMP).convert(mode))
    save(tmp_path / "b" / "deep.tiff", RAMP * np.uint16(257))
    save_dicom(tmp_path / "b" / "1.2.840.7", 255 - RAMP, "MONOCHROME1")
    save_dicom(tmp_path / "b" / "IM0001", RAMP)
    source = read(tmp_path)
    np.testing.assert_array_equal(source.inputs, np.broadcast_to(RAMP, (6, 3, 16, 16)))
    assert "1 of 6 images are stored in colour" in source.notes[0]
    assert read(tmp_path, channels=1, image_size=4).inputs.shape == (6, 1, 4, 4)


def test_twelve_bits_are_scaled_alike_across_the_set(tmp_path):
    save(tmp_path / "a" / "bright.png", np.full((4, 4), 4095, np.uint16))
    save(tmp_path / "a" / "dark.png", np.full((4, 4), 819, np.uint16))
    source = read(tmp_path)
    assert (shades(source.inputs), source.preprocessing["bit_depth"]) == ([255, 51], 12)
    assert "at most 12 bits" in source.notes[0]
    source = read(tmp_path, bit_depth=16)
    assert shades(source.inputs) == [16, 3]
    assert "2 of the 16-bit images stay under a sixteenth" in source.notes[0]


def test_every_unreadable_file_is_named_at_once(tmp_path):
    save_all(tmp_path, "a/good.png")
    (tmp_path / "a" / "cut.png").write_bytes(png(RAMP)[:50])
    (tmp_path / "a" / "empty.jpg").touch()
    (tmp_path / "a" / "link.png").symlink_to(tmp_path / "gone.png")
    (tmp_path / "a" / "phone.heic").write_text("x")
    (tmp_path / "a" / "text.dcm").write_text("not a scan")
    with pytest.raises(UserError, match=r"(?s)5 of 6.*cut.png.*empty.jpg.*link.png.*phone.heic.*text.dcm"):
        read(tmp_path)


def test_a_table_names_files_in_any_usual_way(tmp_path):
    save_all(tmp_path, "x/a.png", "y/a.png", "x/b.png", "x/c.png", "x/007.png", "x/e.png", "x/unlisted.png")
    rows = [
        "y\\a.png;Ill;F",
        "./x/a.png;well;M",
        "B.PNG;ill ;F",
        "C:\\x\\c.png;ill;M",
        "007;well;F",
        "e;ill;F",
    ]
    (tmp_path / "t.csv").write_text("\n".join(["\ufeffScans", "", "Scan;Finding;Sex", *rows]))
    source = read(tmp_path, table="t.csv", file="scan", label="finding")
    assert shades(source.inputs) == [1, 0, 2, 3, 4, 5]
    assert (source.labels.tolist(), source.classes) == ([0, 1, 0, 0, 1, 0], ("ill", "well"))
    assert "".join(source.details.Sex) == "FMFMFF"
    assert source.notes == ("Images that the table does not list are left out: 1.",)


def test_every_faulty_row_is_named_at_once(tmp_path):
    save_all(tmp_path, "x/a.png", "y/a.png", "x/b.png")
    (tmp_path / "t.csv").write_text("file,label\na.png,1\nb.png,\nx/b.png,1\nz/b.png,0\n,0\n")
    with pytest.raises(UserError) as error:
        read(tmp_path, table="t.csv")
    for fault in (
        "no label in row 3",
        "row 2: a.png could be x/a.png or y/a.png",
        "row 4: x/b.png is also in row 3",
        "row 5: there is no image z/b.png",
        "row 6 names no file",
    ):
        assert fault in str(error.value)


def test_a_table_keeps_split_folders_unless_a_column_is_named(tmp_path):
    save_all(tmp_path, "train/a.png", "test/b.png")
    (tmp_path / "t.csv").write_text("file,label,part\na.png,0,test\nb.png,1,train\n")
    assert read(tmp_path, table="t.csv").test.tolist() == [False, True]
    assert read(tmp_path, table="t.csv", split="part").test is None


def test_parquet_in_hugging_faces_layout(tmp_path):
    names = ["well", "ill"]
    save_parquet(tmp_path / "data/train-00000-of-00002.parquet", map(flat, (0, 1, 2)), [0, 1, 1], names)
    save_parquet(tmp_path / "data/train-00001-of-00002.parquet", [flat(3)], [0], names)
    file = save_parquet(tmp_path / "data/test/0000.parquet", [flat(4)], [1], names, sex=["F"])
    source = read(tmp_path)
    assert source.classes == ("well", "ill")
    assert labelled(source) == {0: "well", 1: "ill", 2: "ill", 3: "well", 4: "ill"}
    assert shades(source.inputs[source.test]) == [4]
    assert list(source.details.sex[source.test]) == ["F"]
    assert labelled(read(file)) == {4: "ill"}


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([flat(0), b"junk", b""], [0, 1, 0], r"(?s)2 of 3.*row 2.*row 3"),
        ([flat(0)], [-1], "no label in row 1"),
    ],
)
def test_faults_in_parquet_name_the_row(tmp_path, images, labels, message):
    with pytest.raises(UserError, match=message):
        read(save_parquet(tmp_path / "a.parquet", images, labels))


def test_a_damaged_parquet_file_is_named(tmp_path):
    (tmp_path / "train.parquet").write_text("version https://git-lfs")
    with pytest.raises(UserError, match=r"train\.parquet is damaged"):
        read(tmp_path)


def test_scans_and_a_spreadsheet_give_a_model_that_predicts(tmp_path, quick_run, command):
    rng = np.random.default_rng(0)
    rows = []
    for number in range(120):
        pixels = rng.integers(100, size=(8, 8)) + 150 * (ill := number % 2)
        save(tmp_path / "scans" / f"{number}.png", pixels.astype(np.uint8))
        rows.append((f"scans\\{number}.png", ill, number // 2, "FM"[number // 2 % 2], "AB"[number // 60]))
    pd.DataFrame(rows, columns=["File", "Label", "Id", "Sex", "Ward"]).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    dataset = {"name": "image-folder", "path": str(tmp_path), "table": "t.xlsx"}
    columns = {"patient": "id", "site": "ward", "groups": ["sex"]}
    summary = quick_run({"dataset": dataset | columns, "model.name": "cnn", "training.batch_size": 8})
    assert list(summary["sites"]) == ["A", "B"]
    assert list(summary["sites"]["A"]["groups"]) == ["0/F", "0/M", "1/F", "1/M"]
    assert summary["overall"]["balanced_accuracy"] > 0.9
    assert command("predict", summary["folder"], tmp_path / "scans", "--out", "out.csv").status == 0
    predicted = pd.read_csv(tmp_path / "out.csv")
    assert len(predicted) == 120
    assert (predicted.prediction == predicted.id.str.removesuffix(".png").astype(int) % 2).mean() > 0.9
