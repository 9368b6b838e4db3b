import base64
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.report import write_report
from fairfl_flower.storage import load_state
from tests.report.pages import Page, event, make_run, report_of, site_entry
from tests.support import QUICK, ROOT

SITES = {
    "north": {"flu": (90, 100), "cold": (20, 50), "mumps": (0, 0)},
    "south": {"flu": (95, 100), "cold": (0, 40), "mumps": (1, 5)},
}


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    return fairfl_flower.run(settings=QUICK, out=tmp_path_factory.mktemp("real") / "run")


def test_a_run_ends_with_a_report_of_its_own_figures(real_run):
    page = Page(real_run["folder"] / "report.html")
    for name, site in real_run["sites"].items():
        low, high = site["ci"]["wtpr"]
        assert page.row(name)[2] == f"{100 * site['wtpr']:.1f} {100 * low:.1f} to {100 * high:.1f}"
    # Four validation charts of three sites, and three sites' weights of ten groups.
    assert len(page.lines()) == 4 * 3 + 3 * 10
    for words in ("Group weight", "BTPR threshold", "no best-group floor event", "same examples", "AUC 0."):
        assert words in page.text
    assert "rounds: 3" in page.text


def test_the_page_fetches_nothing(real_run):
    page = Page(real_run["folder"] / "report.html")
    assert not {"script", "link", "iframe", "a"} & {tag for tag, _ in page.tags}
    assert all(each["src"].startswith("data:image/png") for each in page.attributes("img"))
    assert "url(" not in page.html
    assert "@import" not in page.html


def test_sensor_pictures_are_the_stored_samples(real_run):
    samples = load_state(real_run["folder"] / "sensors.safetensors", "sensor samples")["samples"]
    pictures = Page(real_run["folder"] / "report.html").attributes("img")
    assert len(samples) == 2
    for sample, picture in zip(samples, pictures, strict=True):
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(picture["src"].partition(",")[2]))))
        np.testing.assert_array_equal(pixels[:, -8:], sample["images"][-1, 0])


def test_it_needs_neither_checkpoints_nor_torch(real_run, tmp_path):
    copy = shutil.copytree(
        real_run["folder"], tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints", "report.html")
    )
    code = "import sys, fairfl_flower as f; f.write_report(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, copy], cwd=ROOT, check=True)
    assert (copy / "report.html").read_bytes() == (real_run["folder"] / "report.html").read_bytes()


def test_worst_cells_come_first_and_small_ones_apart(tmp_path):
    text = report_of(make_run(tmp_path, SITES)).text
    order = [
        "“cold” at south: the model gets 0 of 40 test examples right",
        "“cold” at north: the model gets 20 of 50 test examples right. That is 40.0%, "
        "and the true rate is likely 28 to 54%",
        "too small to judge: Group “mumps” at south",
    ]
    assert sorted(order, key=text.index) == order


def test_undefined_is_not_zero_and_small_cells_are_marked(tmp_path):
    page = report_of(make_run(tmp_path, SITES))
    assert page.row("mumps") == ["undefined 0 tested", "20.0% 4 to 62 1 of 5"]
    assert page.row("cold")[1] == "0.0% 0 to 9 0 of 40"
    assert sum(cell.get("class") == "small" for cell in page.attributes("td")) == 1


@pytest.mark.parametrize(
    ("cell", "words"), [((9, 29), "none can be judged"), ((30, 30), "gets every test example right")]
)
def test_without_a_worst_cell_it_says_why(tmp_path, cell, words):
    assert words in report_of(make_run(tmp_path, {"north": {"flu": cell}})).text


@pytest.mark.parametrize("shared", [False, True])
def test_copies_of_a_test_set_are_never_pooled(tmp_path, shared):
    overall = site_entry({"flu": (185, 200), "cold": (20, 90), "mumps": (1, 5)})
    page = report_of(
        make_run(tmp_path, SITES, overall=overall, shared_test_set=shared, notes=["No patients."])
    )
    assert ("185 of 200" in page.text) == ("All sites" in page.rows[0]) == (not shared)
    assert ("tested on the same examples" in page.text) == shared
    assert "No patients." in page.text


def test_a_missing_site_is_named_with_the_groups_that_only_it_holds(tmp_path):
    events = [event(2, "south", "missing"), event(3, "south", "rejected"), event(1, "north", "failed")]
    text = report_of(make_run(tmp_path, SITES, events=events)).text
    assert "south was left out of rounds 2 and 3. No other site holds “mumps”." in text
    assert "north was left out of round 1. Each of its groups is also held by another site." in text
    assert "Every site gave a sound reply" not in text


def test_a_site_that_missed_the_test_has_no_figures(tmp_path):
    gone = site_entry(dict.fromkeys(SITES["north"], (0, 0))) | {"groups_held": ["flu", "mumps"]}
    make_run(tmp_path, SITES, events=[event(5, "south", "missing")])
    summary = json.loads((tmp_path / "summary.json").read_text())
    summary["sites"]["south"] = gone
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    page = report_of(tmp_path)
    assert "No test results from south." in page.text
    assert "south was left out of the final test. No other site holds “mumps”." in page.text
    assert page.row("south")[:7] == ["undefined"] * 7


def test_floor_events_and_a_methods_own(tmp_path):
    events = [event(3, "north", "floor", "it was eased"), event(4, None, "bound_broken", "by a lot")]
    text = report_of(make_run(tmp_path, SITES, strategy="mwr", events=events)).text
    assert "Round 3, north: it was eased" in text
    assert "Bound broken (1) Round 4, server: by a lot" in text
    assert "no best-group floor event" not in text
    assert "floor" not in report_of(make_run(tmp_path, SITES, strategy="fedavg")).text


def test_a_failed_run_shows_its_error_and_no_results(tmp_path):
    untested = {"north": {"flu": (0, 0)}}
    failure = {"status": "failed", "error": "Round 2: the disk is full", "shared_test_set": True}
    text = report_of(make_run(tmp_path, untested, **failure)).text
    assert "were tested" not in text
    assert "This run failed" in text
    assert "Round 2: the disk is full" in text
    assert "served worst" not in text


@pytest.mark.parametrize(
    ("spent", "said", "unsaid"),
    [
        ({}, "No differential privacy was applied", "ε"),
        ({"likelihood_epsilon": 0.8}, "ε = 0.8). The model updates and the counts", "No differential"),
        ({"likelihood_epsilon": 0}, "ε = 0). The model updates and the counts", "No differential"),
        ({"epsilon": 7.9, "delta": 1e-5}, "ε = 7.9, with δ = 1e-05", "not private"),
    ],
)
def test_privacy_says_what_was_and_was_not_applied(tmp_path, spent, said, unsaid):
    privacy = {site: {"epsilon": None, "delta": None} | spent for site in SITES}
    text = report_of(make_run(tmp_path, SITES, privacy=privacy)).text
    assert said in text
    assert unsaid not in text


def test_outcomes_of_every_shape_and_cost(tmp_path):
    outcome = {
        "total_regret": 1.23456,
        "removed_sites": [],
        "payment": {"north": 12345.6, "south": None},
        "bound_met": {"flu": True},
        "spend": {"first half": 2},
    }
    page = report_of(make_run(tmp_path, SITES, outcome=outcome))
    assert "Total regret 1.235 Removed sites none" in page.text
    for row in (["north", "12,346"], ["south", "undefined"], ["flu", "yes"], ["first half", "2"]):
        assert row in page.rows
    assert (
        "To the sites 3 MB From the sites 1 MB Sealing 0.05% of the bytes, and on the server 5%" in page.text
    )


def test_traces_of_every_shape_are_drawn_to_scale(tmp_path):
    places = {"budget": (None, None), "reputation": ("north", None), "multiplier": (None, "flu")}
    places["weight"] = ("south", "cold")
    values = {1: 0, 2: 1, 5: 4}
    traces = [
        (round, name, *place, value) for name, place in places.items() for round, value in values.items()
    ]
    page = report_of(make_run(tmp_path, SITES, traces=traces))
    assert len(page.lines()) == 4
    for (x0, y0), (x1, y1), (x2, y2) in page.lines():
        assert y2 < y0
        assert (x1 - x0) / (x2 - x0) == pytest.approx(0.25, abs=0.01)
        assert (y1 - y0) / (y2 - y0) == pytest.approx(0.25, abs=0.01)


def test_names_stay_text_everywhere(tmp_path):
    name = '=</title></svg>"><script>{{ 7 * 7 }}é'
    page = report_of(
        make_run(
            tmp_path,
            {name: {name: (10, 40)}},
            strategy=name,
            notes=[name],
            outcome={name: {name: name}},
            events=[event(1, name, name, name), event(2, name, "missing")],
            traces=[(1, name, name, name, 1)],
            history=[(0, name, 0.5)],
        )
    )
    assert "<script" not in page.html
    assert page.rows[0] == ["Group", name]
    assert len(page.lines()) == 5


@pytest.mark.parametrize(("site_count", "group_count"), [(1000, 3), (3, 200)])
def test_a_large_federation_shows_its_worst_in_a_small_page(tmp_path, site_count, group_count):
    sites = {f"s{k}": {f"g{g}": (90, 100) for g in range(group_count)} for k in range(site_count)}
    site, group = f"s{site_count - 1}", f"g{group_count - 1}"
    sites[site][group] = (7, 100)
    make_run(
        tmp_path,
        sites,
        history=[(round, name, round / 4) for round in range(4) for name in sites],
        traces=[
            (round, "weight", name, each, round) for round in (1, 2) for name in sites for each in sites[name]
        ],
        events=[event(1, name, "missing") for name in sites],
        outcome={"payment": dict.fromkeys(sites, 1.0)},
    )
    page = report_of(tmp_path)
    assert len(page.html) < 100_000
    assert page.row(group)[page.rows[0].index(site) - 1].endswith("7 of 100")
    assert "groups.csv has all" in page.text
    assert "traces.csv has all" in page.text


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("summary.json", None, "is not a run folder: it has no summary.json"),
        ("summary.json", lambda text: text[:100], "summary.json is damaged"),
        ("summary.json", lambda text: "[]", "summary.json is damaged"),
        ("summary.json", lambda text: text.replace('"wtpr": 0.4', '"wtpr": "x"'), "sites.north.wtpr"),
        ("summary.json", lambda text: text.replace('version": 1', 'version": 2'), "Upgrade fairfl-flower"),
        ("history.csv", None, "Cannot read .*history.csv"),
        ("history.csv", lambda text: text.replace("loss", "lost"), "history.csv is damaged .it lacks 'loss'"),
        ("traces.csv", lambda text: text + "2,weight", "traces.csv is damaged"),
        ("config.yaml", None, "Cannot read .*config.yaml"),
        ("sensors.safetensors", lambda text: "junk", "sensors.safetensors is damaged"),
    ],
)
def test_damage_is_named_and_the_old_report_kept(tmp_path, file, damage, message):
    before = write_report(make_run(tmp_path, SITES, history=[(0, "north", 0.5)])).read_bytes()
    path = tmp_path / file
    path.touch()
    if damage:
        path.write_text(damage(path.read_text()))
    else:
        path.unlink()
    with pytest.raises(UserError, match=message):
        write_report(tmp_path)
    assert (tmp_path / "report.html").read_bytes() == before


def test_the_command_explains_an_absent_or_unfinished_run(command, tmp_path):
    result = command("report", "nowhere")
    assert (result.status, "there is no such folder" in result.err) == (2, True)
    (tmp_path / "stopped" / "checkpoints").mkdir(parents=True)
    (tmp_path / "stopped" / "config.yaml").touch()
    assert "fairfl resume stopped" in command("report", "stopped").err
