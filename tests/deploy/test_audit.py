"""A site's record of what was asked and what left."""

import hashlib
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower import RunFailed
from fairfl_flower.deploy.oversight.approvals import Approvals
from fairfl_flower.deploy.oversight.audit_log import HEAD_FILE, AuditLog
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security import site_mod
from fairfl_flower.spreadsheet import read_csv
from tests.deploy.clinics import STUDY, clinics
from tests.support import ROOT


@pytest.fixture
def federation(tmp_path, monkeypatch):
    return clinics(tmp_path, monkeypatch, ["north"])


def written(folder, count=5):
    log = AuditLog(folder)
    for round in range(count):
        log.append("reply", round=str(round), bytes=10)
    return log


def test_every_reply_is_entered_as_it_was_sealed(federation, command, monkeypatch, tmp_path):
    sealed, seal = [], site_mod.seal

    def noting(key, address, content):
        sealed.append(content)
        return seal(key, address, content)

    monkeypatch.setattr(site_mod, "seal", noting)
    summary = federation.submit(STUDY | {"privacy.epsilon": 4})
    result = command("audit", federation.bundle("north"), "--out", tmp_path / "audit.csv")
    rows = read_csv(tmp_path / "audit.csv")
    assert [row["event"] for row in rows] == ["request", "reply"] * len(sealed)
    hello, *replies = rows[1::2]
    assert hello["detail"] == "proof of the site's key"
    assert [(int(row["bytes"]), row["sha256"]) for row in replies] == [
        (len(content), hashlib.sha256(content).hexdigest()) for content in sealed[1:]
    ]
    assert [row["kind"] for row in replies] == ["query.describe", "query", "train", "train", "evaluate"]
    assert "update.model" in replies[2]["detail"]
    spent = summary["privacy"]["north"]["epsilon"]
    assert float(replies[-1]["epsilon"]) == spent
    assert float(replies[-1]["epsilon_all_runs"]) == pytest.approx(spent, abs=1e-3)
    assert result.status == 0
    assert f"epsilon {spent:.3g}" in result.out
    assert rows[-1]["hash"] in result.out


def test_a_refusal_is_entered_and_a_servers_text_stays_text(federation, command, tmp_path):
    with pytest.raises(RunFailed):
        federation.submit(STUDY | {"dataset.groups": "\x1b[2Jward"})
    shown = command("audit", federation.bundle("north")).out
    assert "Replies about the data: 0" in shown
    assert "Told the server: declined: ' [2Jward' is not among" in shown


def test_a_site_that_cannot_write_its_log_sends_nothing(federation, monkeypatch):
    append = AuditLog.append

    def full_disk(log, event, **fields):
        if event == "reply" and "run" in fields:
            raise OSError(28, "No space left on device")
        append(log, event, **fields)

    monkeypatch.setattr(AuditLog, "append", full_disk)
    with pytest.raises(RunFailed, match="0 of 1 sites"):
        federation.submit(STUDY)


@given(
    st.integers(0, 4),
    st.sampled_from(["remove", "edit", "garble", "repeat", "swap", "cut", "key"]),
    st.booleans(),
)
def test_any_change_is_found_also_after_more_entries(tmp_path_factory, place, change, goes_on):
    log = written(tmp_path_factory.mktemp("log"))
    assert log.check().faults == []
    lines = log.file.read_text().splitlines(keepends=True)
    if change == "swap":
        lines[place - 1], lines[place] = lines[place], lines[place - 1]
    elif change == "cut":
        del lines[place:]
    else:
        line = lines[place]
        lines[place] = {
            "remove": "",
            "edit": line.replace('"bytes": 10', '"bytes": 1'),
            "garble": line[1:],
            "repeat": line * 2,
            "key": line.replace('"bytes"', '"bytes": 1, "bytes"'),
        }[change]
    log.file.write_text("".join(lines))
    if goes_on:
        log.append("request")
    assert log.check().faults


def test_an_edit_with_its_hash_mended_is_found_by_the_next_line(tmp_path):
    log = written(tmp_path)
    lines = log.file.read_text().splitlines()
    entry = {key: value for key, value in json.loads(lines[2]).items() if key != "hash"} | {"bytes": 0}
    lines[2] = json.dumps(entry | {"hash": hashlib.sha256(json.dumps(entry).encode()).hexdigest()})
    log.file.write_text("\n".join(lines) + "\n")
    assert [fault[:22] for fault in log.check().faults] == ["Line 4 does not follow"]


def test_removing_the_head_with_the_last_line_is_found(federation, command):
    log = written(federation.bundle("north") / "state")
    log.file.write_text("".join(log.file.read_text().splitlines(keepends=True)[:-1]))
    (log.state / HEAD_FILE).unlink()
    result = command("audit", federation.bundle("north"))
    assert result.status == 1
    assert "removed from the end" in result.err
    log.append("request")
    assert log.check().faults


def test_a_crash_while_writing_is_no_fault(tmp_path):
    log = written(tmp_path)
    head = (tmp_path / HEAD_FILE).read_bytes()
    log.append("request")
    (tmp_path / HEAD_FILE).write_bytes(head)
    with log.file.open("a") as file:
        file.write('{"number": 7, "ti')
    assert log.check().faults == []
    log.append("request")
    entries, faults = log.check()
    assert ([each["number"] for each in entries], faults) == ([1, 2, 3, 4, 5, 6, 7], [])


def test_version_1_of_the_log_and_of_an_approval_still_hold(tmp_path):
    state = shutil.copytree(ROOT / "tests" / "fixtures" / "oversight-v1", tmp_path / "state")
    (log := AuditLog(state)).append("request")
    assert (len(log.check().entries), log.check().faults) == (3, [])
    [application] = Approvals(state).applications()
    assert Approvals(state).admits(application.run, application.experiment, 1, opening=False)
    assert not Approvals(state).admits(application.run, load_experiment(settings=STUDY), 0, opening=True)
