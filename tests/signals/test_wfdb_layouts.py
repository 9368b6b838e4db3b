"""Records that use more of the WFDB format than one rate, one segment and distinct lead names."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.readers.wfdb_records import read_new
from fairfl_flower.datasets.signals.wfdb_files import Form, decode_record, read_records
from fairfl_flower.errors import UserError

MISSING = -32768
# In digital units, of which a thousand make one of the header's.
RAMP = np.arange(200) * 5


def write(folder, name, *leads, rate=100, length=None):
    """Each lead is (name, samples a frame, unit, digital values)."""
    frames = np.hstack([np.reshape(values, (-1, each)) for _, each, _, values in leads])
    (folder / f"{name}.dat").write_bytes(np.rint(frames).astype("<i2").tobytes())
    lines = [f"{name}.dat 16x{each} 1000/{unit} 16 0 0 0 0 {lead}" for lead, each, unit, _ in leads]
    first = f"{name} {len(leads)} {rate} {len(frames) if length is None else length}"
    (folder / f"{name}.hea").write_text("\n".join([first, *lines, ""]))
    return folder / f"{name}.hea"


def join(folder, segments, leads=("I", "II"), length=200):
    """A record of variable layout."""
    lines = [f"~ 0 1000/mV 16 0 0 0 0 {lead}" for lead in leads]
    (folder / "layout.hea").write_text("\n".join([f"layout {len(leads)} 100 0", *lines, ""]))
    first = f"whole/{len(segments) + 1} {len(leads)} 100 {length}"
    (folder / "whole.hea").write_text("\n".join([first, "layout 0", *segments, ""]))
    return folder / "whole.hea"


def form_of(header, **keys):
    return Form.of(DatasetSettings(**{"seconds": 2} | keys), [header])


def read(header, **keys):
    signals, notes = read_records([header], form_of(header, **keys))
    return signals[0], notes


def sine(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(2 * rate) / rate)


@settings(max_examples=8)
@given(fast=st.sampled_from([2, 4, 8]), hertz=st.integers(30, 45))
def test_each_lead_is_read_at_its_own_rate(tmp_path_factory, fast, hertz):
    leads = ("I", fast, "mV", 1000 * sine(hertz, 64 * fast)), ("II", 1, "mV", 1000 * sine(3, 64))
    header = write(tmp_path_factory.mktemp("rates"), "a", *leads, rate=64)
    signal = decode_record(header, form_of(header, sample_rate=256))["signal"]
    np.testing.assert_allclose(
        signal[:, 50:-50], np.stack([sine(hertz, 256), sine(3, 256)])[:, 50:-50], atol=0.01
    )


def test_a_missing_sample_within_a_frame_is_a_gap(tmp_path):
    values = np.full(800, 1000)
    values[401] = MISSING
    signal, notes = read(write(tmp_path, "a", ("I", 4, "mV", values)))
    np.testing.assert_allclose(signal, 1, atol=1e-6)
    assert notes == ("1 of 1 records had gaps; 1 missing samples were interpolated.",)


def test_leads_of_one_name_are_numbered(tmp_path):
    header = write(tmp_path, "a", ("ECG", 1, "mV", RAMP), ("ECG", 1, "mV", -RAMP))
    np.testing.assert_allclose(read(header)[0], [RAMP / 1000, -RAMP / 1000], atol=1e-6)
    np.testing.assert_allclose(read(header, leads=["ECG 2"])[0], [-RAMP / 1000], atol=1e-6)


@pytest.mark.parametrize("length", [0, ""])
def test_an_unstated_length_is_that_of_the_file(tmp_path, length):
    signal, notes = read(write(tmp_path, "a", ("I", 1, "mV", RAMP), length=length), seconds=1)
    np.testing.assert_allclose(signal, [RAMP[:100] / 1000], atol=1e-6)
    assert notes == ("1 of 1 records were longer than 1 s; only the start was read.",)


@pytest.mark.parametrize("length", [200, 0])
def test_segments_may_differ_in_units_and_leads(tmp_path, length):
    write(tmp_path, "one", ("I", 1, "mV", RAMP[:80]), ("II", 1, "mV", -RAMP[:80]))
    write(tmp_path, "two", ("II", 1, "V", -RAMP[90:120]))
    write(tmp_path, "three", ("II", 1, "mV", -RAMP[120:]), ("I", 1, "mV", RAMP[120:]))
    signal, notes = read(join(tmp_path, ["one 80", "~ 10", "two 30", "three 80"], length=length))
    np.testing.assert_allclose(signal[0], RAMP / 1000, atol=1e-6)
    np.testing.assert_allclose(signal[1, 90:], [*-RAMP[90:120], *-RAMP[120:] / 1000], atol=1e-6)
    assert notes == ("1 of 1 records had gaps; 50 missing samples were interpolated.",)


def test_segments_of_a_fixed_layout_each_have_their_unit(tmp_path):
    write(tmp_path, "one", ("I", 1, "mV", np.full(100, 1000)))
    write(tmp_path, "two", ("I", 1, "uV", np.full(100, 1000)))
    (tmp_path / "whole.hea").write_text("whole/2 1 100 200\none 100\ntwo 100\n")
    np.testing.assert_allclose(read(tmp_path / "whole.hea")[0][0, [99, 100]], [1, 0.001])


def test_a_segment_that_is_no_voltage_is_named(tmp_path):
    write(tmp_path, "one", ("I", 1, "mV", RAMP[:100]))
    write(tmp_path, "two", ("I", 1, "mmHg", RAMP[100:]))
    with pytest.raises(UserError, match="lead i is in mmHg"):
        read(join(tmp_path, ["one 100", "two 100"], leads=["I"]))


def test_a_segments_changed_signal_file_is_read_again(tmp_path):
    segment = write(tmp_path, "one", ("I", 1, "mV", RAMP))
    segment.write_text(segment.read_text().replace("one.dat", "samples.dat"))
    (tmp_path / "one.dat").rename(tmp_path / "samples.dat")
    header = join(tmp_path, ["one 200"], leads=["I"])
    assert read(header)[0].any()
    (tmp_path / "samples.dat").write_bytes(bytes(402))
    assert not read(header)[0].any()


def test_a_folders_segments_are_not_records_of_their_own(tmp_path):
    for name in ("one", "two", "plain"):
        write(tmp_path, name, ("I", 1, "mV", RAMP[:100]))
    form = form_of(join(tmp_path, ["one 100", "two 100"], leads=["I"]))
    ids, _ = read_new(DatasetSettings(), SimpleNamespace(preprocessing=form.model_dump()), tmp_path)
    assert ids == ["plain", "whole"]
