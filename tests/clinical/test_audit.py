"""Several attributes, and an existing score, beside one model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

import fairfl_flower as fairfl
from fairfl_flower.metrics.small_cells import with_complements
from tests.clinical.wards import SETTINGS, patients, predicted, study
from tests.deploy.in_process import InProcess
from tests.report.pages import Page
from tests.support import assert_same_weights
from tests.tables.made import saved

AUDITED = {"audit": ["origin", {"age": [40, 65]}], "comparator": "apache", "drop": []}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("audit"), patients()
    return frame, fairfl.run(settings=study(frame, folder, **AUDITED), out=folder / "run")


def test_an_audit_moves_neither_splits_nor_weights_and_the_comparator_is_no_feature(tmp_path):
    frame, common = patients(600).drop(columns="part"), {"strategy.name": "mwr"}
    plain, audited = (
        fairfl.run(settings=study(frame, tmp_path, split=None, **keys) | common, out=tmp_path / str(k))
        for k, keys in enumerate([{}, AUDITED])
    )
    assert_same_weights(plain, audited)
    assert plain["overall"]["groups"] == audited["overall"]["groups"]


def test_each_attributes_table_is_scikit_learns(runs):
    frame, run = runs
    rows = frame[frame.part == "test"]
    risks, called = predicted(run, rows)
    tables = run["overall"]["attributes"]
    assert list(tables["age"]) == ["age<40", "40<=age<65", "age>=65"]
    for ours, chosen in [
        (run["overall"], rows.age > 0),
        (tables["sex"]["F"], rows.sex == "F"),
        (tables["age"]["age>=65"], rows.age >= 65),
        (tables["origin"]["missing"], rows.origin.isna()),
        (
            run["sites"]["north"]["attributes"]["origin"]["b"],
            (rows.origin == "b") & (rows.hospital == "north"),
        ),
    ]:
        died, scored = rows.died[chosen], chosen & rows.apache.notna()
        assert ours["sensitivity"] == metrics.recall_score(died, called[chosen])
        assert ours["auc"] == pytest.approx(metrics.roc_auc_score(died, risks[chosen]), abs=0.002)
        both = [metrics.roc_auc_score(rows.died[scored], each[scored]) for each in (rows.apache, risks)]
        assert [ours["comparator"][key] for key in ("auc", "model_auc")] == pytest.approx(both, abs=0.002)
        assert ours["comparator"]["n"] == scored.sum()
    assert run["overall"]["comparator"]["ci"]["difference"][0] > 0
    text = Page(run["folder"] / "report.html").text
    assert ("origin = b" in text, "apache" in text) == (True, True)


def test_sites_pool_by_a_levels_name_and_are_told_of_two_spellings(tmp_path):
    frames = {"north": patients(400).replace({"origin": {"a": "b"}}), "south": patients(400, seed=1)}
    frames["south"] = frames["south"].replace({"origin": {"b": "B"}, "sex": {"F": "female", "M": "male"}})
    sites = {name: str(saved(frame, tmp_path / f"{name}.csv")) for name, frame in frames.items()}
    keys = {"site": None, "sites": sites, "groups": [], "audit": ["origin", "sex"], "drop": ["sex"]}
    run = fairfl.run(settings=study(frames["north"], tmp_path, **keys), out=tmp_path / "run")
    tested = [frame[frame.part == "test"].origin.str.lower().fillna("missing") for frame in frames.values()]
    sizes = {name: level["n"] for name, level in run["overall"]["attributes"]["origin"].items()}
    assert sizes == dict(zip(*np.unique(np.concatenate(tested), return_counts=True), strict=True))
    assert any("recode: {sex: {female: F, male: M}}" in warning for warning in run["warnings"])


@given(arrays(int, (3, 4), elements=st.integers(0, 12)), st.integers(0, 10))
def test_no_small_count_follows_from_a_known_total(sizes, fewest):
    hidden = with_complements(sizes, fewest)
    assert not ((sizes > 0) & (sizes < fewest) & ~hidden).any()
    for row, left_out in zip(sizes, (sizes * hidden).sum(axis=1), strict=True):
        assert left_out == 0 or left_out >= fewest or left_out == row.sum()


def test_a_minimum_count_holds_in_an_audit(tmp_path):
    frame = patients(1200).assign(origin=lambda f: np.where(f.index % 2, "a", "b"))
    deaths = frame.query("part == 'test' and died == 1")
    frame.loc[deaths[deaths.hospital == "south"].index[:2], "origin"] = "c"
    # North has a small group of its own, which the totals of an audit would give away.
    frame.loc[deaths[deaths.hospital == "north"].index, "sex"] = [
        "F",
        *"M" * ((deaths.hospital == "north").sum() - 1),
    ]
    settings = study(frame, tmp_path, audit=["origin"]) | {"privacy.min_count": 5}
    run = fairfl.run(settings=settings, out=tmp_path / "run")
    north, south = (site["attributes"]["origin"] for site in run["sites"].values())
    assert sum(level["sensitivity"] is None for level in south.values()) == 2
    assert all(level["classes"]["1"]["n"] is None for level in north.values())
    assert north["a"]["specificity"] is not None
    assert run["overall"]["attributes"]["origin"]["a"]["auc"] is None


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"audit": ["orign"]}, "dataset.audit.*origin"),
        ({"audit": ["sex"]}, "as dataset.groups does"),
        ({"audit": ["lactate"]}, "dataset.audit: 'lactate' has .* Give bins"),
        ({"comparator": "origin"}, "dataset.comparator: 'origin' should hold numbers"),
        ({"comparator": "died"}, "is the label"),
        ({"comparator": "apache", "features": ["apache"]}, "it is the comparator"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, words):
    with pytest.raises(fairfl.UserError, match=words):
        fairfl.check(settings=study(patients(200), tmp_path, **keys))


def test_epsilon_refuses_an_audit(tmp_path):
    with pytest.raises(fairfl.UserError, match="does not cover"):
        fairfl.check(settings=study(patients(200), tmp_path, **AUDITED) | {"privacy.epsilon": 8})


def test_a_deployed_site_gives_only_what_its_file_offers(tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, ["north"])
    asked = {"name": "csv", "label": "died", "split": "part"}
    own = asked | {"path": str(saved(patients(600), tmp_path / "own.csv")), "audit": ["origin"]}
    federation.edit("north", dataset=own)
    with pytest.raises(
        (fairfl.UserError, fairfl.RunFailed), match=r"'age' is not among.*'apache' is not the"
    ):
        federation.submit(SETTINGS | {"dataset": asked | AUDITED})
    federation.edit("north", dataset=own | {"comparator": "apache"})
    decision = {"positive": 1, "calibrate": True}
    run = federation.submit(SETTINGS | {"dataset": asked | {"audit": ["origin"]}, "decision": decision})
    assert (list(run["overall"]["attributes"]), "comparator" in run["overall"]) == (["origin"], False)
    assert "apache" not in (run["folder"] / "schema.json").read_text()
    assert run["sites"]["north"]["decision"] == run["decision"]["rule"] is not None
