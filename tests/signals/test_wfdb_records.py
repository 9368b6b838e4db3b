from types import SimpleNamespace

import numpy as np
import pytest
import wfdb

import fairfl_flower
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.readers.wfdb_records import read_new
from fairfl_flower.errors import UserError

KEYS = {"name": "wfdb", "table": "labels.csv", "file": "record", "label": "rhythm", "seconds": 2}


def millivolts(rate=100, seconds=2, hertz=3):
    phase = 2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate
    return np.stack([np.sin(phase), 0.5 * np.cos(phase) + 1])


def write(folder, name, signal=None, rate=100, leads=("I", "II"), unit="mV"):
    signal = millivolts(rate) if signal is None else signal
    folder.mkdir(exist_ok=True)
    count = len(leads)
    wfdb.wrsamp(name, rate, [unit] * count, list(leads), signal.T, fmt=["16"] * count, write_dir=str(folder))


def read(folder, *records, **keys):
    rows = [f"{name},{'ab'[number % 2]}" for number, name in enumerate(records)]
    if rows:
        (folder / "labels.csv").write_text("\n".join(["record,rhythm", *rows]))
    return read_source(DatasetSettings(path=folder, **KEYS | keys))


def test_one_recording_reads_alike_however_it_is_stored(tmp_path):
    write(tmp_path, "plain")
    write(tmp_path, "micro", millivolts() * 1000, unit="uV")
    write(tmp_path, "swapped", millivolts()[::-1], leads=("ii", "i"))
    write(tmp_path, "fast", millivolts(360, seconds=5), rate=360)
    write(tmp_path / "ward", "extra", np.vstack([np.ones(200), millivolts()]), leads=("Resp", "I", "II"))
    holed = millivolts(500)
    holed[0, 300:303] = np.nan
    write(tmp_path, "holed", holed, rate=500)
    write(tmp_path, "first", millivolts()[:, :120])
    write(tmp_path, "second", millivolts()[:, 120:])
    (tmp_path / "joined.hea").write_text("joined/2 2 100 200\nfirst 120\nsecond 80\n")

    source = read(tmp_path, "plain", "micro.hea", "swapped.dat", "fast", "ward\\extra", "holed", "joined")

    assert (source.kind, source.inputs.dtype, source.inputs.shape) == ("signal", np.float32, (7, 2, 200))
    for signal in source.inputs:
        np.testing.assert_allclose(signal[:, 5:-5], millivolts()[:, 5:-5], atol=0.01)
    assert source.notes == (
        "1 of 7 records had gaps; 3 missing samples were interpolated.",
        "1 of 7 records were longer than 2 s; only the start was read.",
        "1 of 7 records had leads that were not read, beside i, ii.",
    )


def test_a_short_record_is_padded_and_leads_can_be_chosen(tmp_path):
    write(tmp_path, "whole")
    write(tmp_path, "brief", millivolts(seconds=1))
    source = read(tmp_path, "whole", "brief", leads="II")
    np.testing.assert_allclose(source.inputs[1, 0], [*millivolts(seconds=1)[1], *[1] * 100], atol=1e-3)
    assert "1 of 2 records were shorter than 2 s and were padded." in source.notes


def test_every_unusable_record_is_named_with_its_cause(tmp_path):
    for name in ("good", "cut", "bare", "mu", "junk"):
        write(tmp_path, name)
    write(tmp_path, "other", leads=("I", "V5"))
    write(tmp_path, "pressure", unit="mmHg")
    write(tmp_path, "off")
    (tmp_path / "off.dat").write_bytes(np.full(400, -32768, "<i2").tobytes())
    (tmp_path / "cut.dat").write_bytes((tmp_path / "cut.dat").read_bytes()[:100])
    (tmp_path / "bare.dat").unlink()
    (tmp_path / "mu.hea").write_text((tmp_path / "mu.hea").read_text().replace("mV", "µV"), encoding="utf-8")
    (tmp_path / "junk.hea").write_text("")
    causes = {
        "cut": "cut short",
        "bare": "bare.dat is missing",
        "mu": "write microvolts as uV",
        "junk": "header is damaged",
        "other": "no lead ii",
        "pressure": "is in mmHg",
        "off": "has no sample",
        "absent": "No such file",
    }
    with pytest.raises(UserError, match="8 of 9") as raised:
        read(tmp_path, "good", *causes)
    for line, (name, cause) in zip(str(raised.value).splitlines()[1:], causes.items(), strict=True):
        assert f"{name}.hea" in line
        assert cause in line


def test_a_changed_signal_file_is_read_again(tmp_path):
    write(tmp_path, "one")
    write(tmp_path, "two")
    assert read(tmp_path, "one", "two").inputs[0, 0].std() > 0.5
    (tmp_path / "one.dat").write_bytes(bytes(802))
    assert np.ptp(read(tmp_path).inputs[0, 0]) == 0


def test_a_spreadsheets_table_keeps_record_names_and_details(tmp_path):
    write(tmp_path, "007")
    write(tmp_path, "100")
    text = "\ufeffWard 3;;\n\n Record ;RHYTHM;Weight\n007;Sinus ;70,5\n100;AF;81\n"
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    source = read(tmp_path)
    assert [source.classes[label] for label in source.labels] == ["Sinus", "AF"]
    assert source.details["Weight"].tolist() == [70.5, 81]


@pytest.mark.parametrize(
    ("records", "keys", "message"),
    [
        (["one", "two", "one.hea"], {}, "one in row 2, one.hea in row 4"),
        (["one", ""], {}, "names no record in row 3"),
        (["one", "two"], {"file": "recording"}, "dataset.file.*Did you mean 'record'"),
        (["one", "two"], {"label": "rythm"}, "(?s)Did you mean 'rhythm'.*2 of 2 inputs cannot be read"),
        (["one", "two"], {"label": None}, "needs dataset.table"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, records, keys, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, *records, **keys)


def test_too_long_a_signal_is_refused_before_reading():
    with pytest.raises(UserError, match="2 to 100,000"):
        fairfl_flower.check(settings={"dataset": KEYS | {"seconds": 86_400}})


def test_new_records_take_the_trained_form(tmp_path):
    write(tmp_path, "one")
    write(tmp_path, "two")
    schema = SimpleNamespace(preprocessing=read(tmp_path, "one", "two", leads=["II"]).preprocessing)
    write(tmp_path / "new", "x", millivolts(250, seconds=3)[::-1] / 1000, 250, ("II", "I"), unit="V")
    for path in (tmp_path / "new", tmp_path / "new" / "x.dat", tmp_path / "new" / "x"):
        ids, signals = read_new(DatasetSettings(), schema, path)
        assert ids == ["x"]
        np.testing.assert_allclose(signals[:, :, 5:-5], millivolts()[None, 1:, 5:-5], atol=0.01)
    assert read_new(DatasetSettings(), schema, tmp_path)[0] == ["new/x", "one", "two"]


def test_a_run_learns_to_tell_rhythms_apart(tmp_path, quick_run):
    rng = np.random.default_rng(0)
    for number in range(40):
        rate = (100, 250)[number % 3 == 0]
        signal = millivolts(rate, hertz=(2, 9)[number % 2])
        write(tmp_path, f"r{number}", signal + rng.normal(0, 0.2, signal.shape), rate)
    read(tmp_path, *(f"r{number}" for number in range(40)))
    dataset = {f"dataset.{key}": value for key, value in (KEYS | {"path": str(tmp_path)}).items()}
    summary = quick_run(dataset | {"model.name": "mlp", "clients.count": 2, "training.batch_size": 4})
    assert summary["sites"]["site-0"]["accuracy"] == 1
    predicted = [fairfl_flower.predict(summary["folder"], tmp_path / name)[0] for name in ("r0", "r1.hea")]
    assert [row["id"] for row in predicted] == ["r0", "r1"]
    assert predicted[0]["prediction"] != predicted[1]["prediction"]
