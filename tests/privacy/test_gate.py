"""A site with a budget, from outside: what it replies depends on no record unless it is charged."""

import itertools
import json
import logging
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, event, example, given, settings
from hypothesis import strategies as st

import fairfl_flower
from fairfl_flower.clients import private_training
from fairfl_flower.clients.closing import VALIDATION_SCORES
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.datasets.schema import Description, agree
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.summaries import Feature
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.site_data import check_site
from fairfl_flower.errors import UserError
from fairfl_flower.models import build_model, get_weights
from fairfl_flower.privacy import curator, noise
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.strategies.group_weights import GroupWeightedSite
from fairfl_flower.strategies.mwr import MWRSite
from tests.deploy.fleet import edit_site_file
from tests.privacy.outside import Site
from tests.support import ROOT
from tests.tables.made import clinic, saved
from tests.tasks.made import disc, save, scans

ROWS = 437
BY_AGE = {"dataset.groups": [{"age": [40, 65, 95]}]}
# Its age is in a bin of its own, and it has the only gap in `hiv`.
CANARY = {"age": 99, "weight": 1e20, "sex": "F", "ward": "attic", "outcome": "ill", "hiv": None}


def stays(rows=ROWS):
    number = np.arange(rows)
    part = np.where(number % 5 == 0, "test", "train")
    return clinic(rows).assign(hiv=np.where(number % 9, "no", "yes"), person=number // 2, part=part)


def with_row(table, copies=1, **cells):
    return pd.concat([table, pd.DataFrame([CANARY | {"person": 1, "part": "train"} | cells] * copies)])


@pytest.fixture
def neighbours(tmp_path, monkeypatch):
    """Makes two sites, of which the second has one more record or patient, and asks both the same.

    Both draw the same noise and tell the same size, so that what follows from these cannot differ.
    """
    folders, noised = (tmp_path / str(number) for number in itertools.count()), Curator.noised

    def same_size(self, what, *given, **more):
        values, std = noised(self, what, *given, **more)
        return np.array([300.0]) if what == "training size" else values, std

    monkeypatch.setattr(Curator, "noised", same_size)

    def make(own=(), row=(), rows=ROWS, **privacy):
        own = {"drop": ["hiv", "person", "part"]} | dict(own)
        tables = stays(rows), with_row(stays(rows), **dict(row))
        sites = [Site(next(folders), table, own, **privacy) for table in tables]

        def both(ask):
            replies = []
            for site in sites:
                monkeypatch.setattr(noise, "RAND_bytes", np.random.default_rng(0).bytes)
                monkeypatch.setattr("secrets.token_hex", lambda size, site=site: f"{size}-{site.run}")
                replies.append(ask(site))
            return replies

        return sites, both

    return make


def schema_of(description):
    return agree({"north": Description.model_validate(description)})


def training(schema, scale=1.0, **instruction):
    model = build_model(ModelSettings(name="mlp"), schema.shape, len(schema.classes), 0)
    weights = {name: array * np.float32(scale) for name, array in get_weights(model).items()}
    return {"round": 1, "model": weights, "selected": True, "instruction": instruction}


def test_no_share_of_the_test_split_reads_the_row_count(neighbours):
    sites, both = neighbours(epsilon=0.01)
    for kept in (1.4, 1.499 / 438, 1.501 / 438, 1.5 / 437, 2.501 / 438):
        asked = {"dataset.test_share": abs(1 - kept), "dataset.validation_share": 0}
        one, other = both(lambda site, asked=asked: site.describe(asked))
        assert one == other
        assert "own privacy budget" in one
    assert [site.ledger for site in sites] == [[], []]


@pytest.mark.parametrize("key", ["patient", "site", "split", "categorical"])
def test_no_column_that_the_experiment_names_is_read(neighbours, key):
    _, both = neighbours()
    one, other = both(lambda site: site.describe({f"dataset.{key}": "hiv"}))
    assert one["notes"] == other["notes"]
    assert f"The experiment's dataset.{key} does not apply" in one["notes"][0]


@pytest.mark.parametrize("refused", [{"privacy.epsilon": None}, {"privacy.epsilon": 100}])
def test_a_run_is_decided_on_before_any_data_is_read(tmp_path, refused):
    site = Site(tmp_path / "site", stays(), epsilon=1)
    (site.folder / "stays.csv").unlink()
    assert "privacy budget" in site.describe(refused)


@pytest.mark.parametrize("norm", [1e-6, 1e6])
def test_a_clipping_norm_outside_the_sane_range_is_refused(tmp_path, norm):
    site = Site(tmp_path / "site", stays())
    assert "from 0.0001 to 10000" in site.describe({"privacy.max_grad_norm": norm})


def test_a_run_that_version_1_opened_goes_on_with_the_same_splits(tmp_path, monkeypatch):
    stored = ROOT / "tests" / "fixtures" / "private-site-v1"
    # The stored fingerprint covers the data's path, which must be the same in every checkout.
    monkeypatch.setattr("fairfl_flower.config.layers.PATH_KEYS", ())
    monkeypatch.chdir(stored)
    site = Site(tmp_path / "site", stays(), {"patient": "person"})
    shutil.copytree(stored / "state", site.folder / "state")
    ledger, schema = site.ledger, schema_of(site.describe())
    assert site.ledger == ledger
    monkeypatch.setattr(curator, "gaussian", lambda std, *shape: torch.zeros(shape))
    reply = site.ask("evaluate", schema, **training(schema))
    sizes = json.loads((stored / "sizes.json").read_text())
    assert {split: list(reply[split]["n"]) for split in sizes} == sizes


@pytest.mark.parametrize(
    ("own", "asked", "row"),
    [
        ({"split": "part"}, {"dataset.patient": "ward"}, {"ward": "east", "part": "test"}),
        ({"split": "part", "patient": "ward"}, {}, {"ward": "east", "part": "test"}),
        ({"split": "part"}, {}, {"part": "validation"}),
    ],
)
def test_one_record_moves_no_other_out_of_its_split(tmp_path, own, asked, row):
    table = stays(3000).assign(ward=lambda each: np.where(each.part == "test", "north", each.ward))
    own = own | {"drop": ["hiv", "person"], "validation_share": 0.0 if "ward" in row else 0.3}
    asked = asked | {"dataset.validation_share": own["validation_share"]}
    one, other = (
        Site(tmp_path / str(number), each, own).describe(asked)["examples"]
        for number, each in enumerate([table, with_row(table, **row)])
    )
    assert one == pytest.approx(other, abs=200)


def without_last_bin(schema):
    [age] = schema.attributes
    return schema.model_copy(update={"attributes": (age.model_copy(update={"levels": age.levels[:-1]}),)})


def test_a_schema_is_checked_against_the_description_and_not_the_rows(neighbours):
    _, both = neighbours({"split": "part"})
    schema = schema_of(both(lambda site: site.describe(BY_AGE | {"strategy.name": "long-term-fairness"}))[0])
    one, other = both(lambda site: site.ask("query", without_last_bin(schema), topic="context"))
    assert one == other
    assert "does not fit the description" in one


def test_a_schema_may_spell_a_column_as_another_site_does_or_name_one_that_is_not_here(tmp_path):
    table = stays().rename(columns={"weight": "body_weight"})
    site = Site(tmp_path / "site", table, {"drop": ["hiv", "person", "part"]})
    told = Description.model_validate(site.describe({"privacy.epsilon": 100}))
    [weight] = (each for each in told.columns if each.name == "body_weight")
    theirs = tuple(weight.model_copy(update={"name": name}) for name in ("Body Weight", "height"))
    schema = agree({"south": told.model_copy(update={"columns": theirs}), "north": told})
    assert isinstance(site.ask("train", schema, **training(schema)), dict)
    # Whatever its spelling, text is not read as numbers: that would fail on some records only.
    ward = Feature(name="Wa_rd", flags_missing=True)
    schema = schema.model_copy(update={"features": (ward, *schema.features[1:])})
    assert "does not fit" in site.ask("train", schema, **training(schema) | {"round": 2})


def test_a_listed_value_that_falls_in_no_bin_fails_on_no_record(neighbours):
    own = {"groups": ["sex"], "recode": {"sex": {"F": "1", "M": "2"}}, "split": "part", "features": "age"}
    _, both = neighbours(own, {"sex": "Null"}, values={"sex": ["1", "2", "null"]})
    schema = schema_of(both(lambda site: site.describe({"dataset.groups": [{"sex": [2]}]}))[0])
    one, other = both(lambda site: site.ask("train", schema, **training(schema)))
    assert "update" in one
    assert outline(one) == outline(other)


def test_one_record_that_a_loader_marks_as_test_moves_no_other(tmp_path):
    sizes = []
    for marked in (0, 1):
        own = {"name": f"tests.privacy.test_gate:marking_{marked}", "groups": [], "test_share": 0.5}
        site = Site(tmp_path / str(marked), stays(), own)
        asked = {f"dataset.{key}": own[key] for key in ("name", "test_share")}
        sizes.append(site.describe(asked)["examples"])
    assert sizes[0] == pytest.approx(sizes[1], abs=500)


def marking(count, _):
    number = np.arange(3000)
    return Source(clinic(3000)[["weight"]], number % 2, ("ill", "well"), test=number < count)


marking_0, marking_1 = partial(marking, 0), partial(marking, 1)


def test_weights_that_fail_on_one_record_alone_do_not_show_it(neighbours, monkeypatch):
    """As a method would that does not check its instruction."""
    monkeypatch.setattr(GroupWeightedSite, "start", lambda *_: None)
    monkeypatch.setattr(GroupWeightedSite, "weigh", weigh_all_but_the_oldest)
    monkeypatch.setattr(private_training, "gaussian", lambda std, *shape: torch.zeros(shape))
    fixed = {"split": "part", "validation_share": 0}
    sites, both = neighbours(fixed)
    asked = BY_AGE | {"strategy.name": "fedminmax", "dataset.validation_share": 0}
    schema = schema_of(both(lambda site: site.describe(asked))[0])
    one, other = both(lambda site: site.ask("train", schema, **training(schema, weights=np.ones(8))))
    for name, array in one["update"]["model"].items():
        np.testing.assert_allclose(other["update"]["model"][name], array, atol=1e-7)
    assert sites[0].ledger == sites[1].ledger


def weigh_all_but_the_oldest(local, batch):
    if batch.inputs[batch.groups == 3].any():
        raise IndexError
    return batch, batch.inputs.new_ones(len(batch.groups))


def test_noise_that_was_drawn_is_charged_although_the_request_then_fails(tmp_path, monkeypatch):
    """Whether it fails may depend on the noised figures, which could otherwise be sampled for nothing."""
    site = Site(tmp_path / "site", stays(), {"drop": ["hiv", "person", "part"]})
    schema = schema_of(site.describe({"strategy.name": "mwr"}))
    monkeypatch.setattr(MWRSite, "start", lambda *_: 1 / 0)
    assert "It failed" in site.ask("train", schema, **training(schema, p=np.ones(2)))
    assert "validation counts" in [charge["what"] for charge in site.ledger[0]]


@pytest.mark.parametrize(
    ("strategy", "instruction", "fault"),
    [
        # Too few weights would fail only on a record of the last group.
        ({"name": "fedminmax"}, {"weights": np.ones(7)}, "fedminmax is malformed: 'weights'"),
        ({"name": "mwr"}, {"p": np.zeros(8)}, "mwr is malformed: 'p'"),
        ({"name": "mwr", "with": "scaffold"}, {"p": np.ones(8)}, "scaffold is malformed"),
    ],
)
def test_a_malformed_instruction_is_refused_before_any_hook_runs(neighbours, strategy, instruction, fault):
    sites, both = neighbours()
    asked = BY_AGE | {f"strategy.{key}": value for key, value in strategy.items()}
    schema = schema_of(both(lambda site: site.describe(asked))[0])
    charged = sites[1].ledger
    one, other = both(lambda site: site.ask("train", schema, **training(schema, **instruction)))
    assert one == other
    assert fault in one
    assert sites[1].ledger == charged


def test_listed_names_hide_a_class_or_value_that_one_record_holds(neighbours):
    listed = {"classes": ["well", "ill", "gone"], "values": {"sex": ["F", "M"], "age": [None]}}
    for row in ({"outcome": "leprosy"}, {"sex": "X"}, {"sex": None}, {"age": None}):
        _, both = neighbours(row=row, **listed)
        for told in both(lambda site: site.describe({"dataset.groups": ["sex", {"age": [65]}]})):
            assert told["classes"] == ["gone", "ill", "well"]
            assert told["attributes"] == [
                {"name": "sex", "levels": ["F", "M"], "missing": False},
                {"name": "age", "levels": ["age<65", "age>=65"], "missing": True},
            ]


def test_the_sites_own_log_names_what_its_budget_does_not_protect(tmp_path, caplog):
    table = with_row(stays().assign(person=np.arange(ROWS) // 5), outcome="leprosy", sex=None, person=999)
    site = Site(tmp_path / "site", table, {"drop": "hiv", "patient": "person", "split": "part"}, epsilon=8)
    with caplog.at_level(logging.WARNING):
        check_site(Bundle.open(site.folder))
    for words in ("5 records has about 69.4", "leprosy", "a gap in sex", "more than one of the given splits"):
        assert words in caplog.text
    assert "leprosy" not in str(site.describe()["notes"])


@pytest.mark.parametrize(("records", "epsilon"), [(2, "19.1"), (5, "69.4")])
def test_check_says_what_a_patient_with_many_records_gets(tmp_path, records, epsilon):
    table = clinic(1000).assign(person=np.arange(1000) // records)
    own = {"name": "csv", "path": saved(table, tmp_path / "a.csv"), "label": "outcome", "patient": "person"}
    warnings = fairfl_flower.check(settings={"dataset": own, "privacy.epsilon": 8})["warnings"]
    assert any(f"{records} records has about {epsilon}" in each for each in warnings)


COLUMNS = st.sampled_from(["hiv", "person", "part", "ward", "age", "weight", "sex", "outcome", "absent"])
SHARES = st.sampled_from([0.2, 0.5, 1 - 1.499 / 438, 1 - 2.501 / 438, 1e-9])
# Each would fail on the extra record, or change what is read of it, if the site took it up.
READING = st.sampled_from(
    [
        {"dataset.rename": {"hiv": "ward", "ward": "hiv"}},
        {"dataset.recode": {"outcome": {"ill": "?"}}, "dataset.unlabelled": "skip"},
        {"dataset.recode": {"age": {"99": "old"}}},
        {"dataset.missing": {"weight": [1e20]}},
        {"dataset.multiply": {"weight": 1e20}},
        {"dataset.encoding": "utf-16", "dataset.separator": "t"},
        {"dataset.features": ["hiv", "weight"]},
        {"dataset.features": ["ward", "Age", "absent"]},
    ]
)
USES = st.sampled_from(
    [
        {},
        {"strategy.with": "fedprox"},
        {"strategy.name": "alone"},
        {"only_evaluates": True, "dataset.test_share": 1},
        {"decision": {"positive": "ill", "calibrate": True}},
        {"training.steer_by": "attribute", "dataset.groups": ["sex", {"age": [65, 95]}]},
    ]
)
SETTINGS = st.fixed_dictionaries(
    {"strategy.name": st.sampled_from(["fedminmax", "mwr", "long-term-fairness"])},
    optional={
        **{f"dataset.{key}": COLUMNS for key in ("patient", "site", "split", "categorical", "drop")},
        "dataset.test_share": SHARES,
        "dataset.validation_share": SHARES,
        "dataset.rare_classes": st.sampled_from([{"ill": 0.01}, {"absent": 0.5}]),
        "dataset.groups": st.sampled_from([["sex"], [{"age": [95]}], ["sex", {"age": [65, 95]}]]),
        "privacy.min_count": st.sampled_from([1, 2, 20, ROWS]),
        "seed": st.integers(0, 9),
    },
)
EXPERIMENTS = st.builds(lambda given, reading, use: given | reading | use, SETTINGS, READING, USES)
OWN_FILES = st.builds(
    dict.__or__,
    st.sampled_from([{}, {"patient": "person"}, {"split": "part"}, {"split": "part", "patient": "person"}]),
    st.sampled_from([{}, {"features": ["weight", "ward"], "missing": {"ward": ["attic"]}}]),
)
EXTRA_ROWS = st.fixed_dictionaries(
    {"part": st.sampled_from(["train", "validation", "test"]), "copies": st.sampled_from([1, 1, 20])}
)


@st.composite
def altered(draw, schema):
    def shorter(names):
        return st.sampled_from([names[1:], names[:-1], (*names, "more")])

    attributes = [
        st.just(each)
        | shorter(each.levels).map(lambda names, each=each: each.model_copy(update={"levels": names}))
        for each in schema.attributes
    ]
    categories = st.sampled_from([None, ("attic",)])
    feature = st.builds(Feature, name=COLUMNS, categories=categories, flags_missing=st.just(True))
    changes = {
        "attributes": st.tuples(*attributes),
        "classes": shorter(schema.classes),
        "groups": shorter(schema.groups),
        "features": feature.map(lambda each: (each, *schema.features[1:])),
        "std": st.sampled_from([(0.0,), (1e-30,) * len(schema.std)]),
        "kind": st.just("signal"),
        "apart": st.just(not schema.apart),
    }
    chosen = draw(st.lists(st.sampled_from(sorted(changes)), max_size=2))
    return schema.model_copy(update={key: draw(changes[key]) for key in chosen})


def outline(reply):
    """All that a charged reply may not show in its figures: whether it failed, why, and its fields."""
    if isinstance(reply, dict):
        noised = ("withheld", "notes", "categories", "breach")
        return {key: outline(value) for key, value in reply.items() if key not in noised}
    if isinstance(reply, list):
        return [outline(each) for each in reply]
    return reply if isinstance(reply, str) else np.shape(reply)


def same_unless_charged(sites, both, tell, ask):
    before = sites[0].ledger
    one, other = both(ask)
    assert sites[0].ledger == sites[1].ledger
    tell(f"charged: {(charged := sites[0].ledger != before)}; failed: {isinstance(one, str)}")
    np.testing.assert_equal(*((outline(one), outline(other)) if charged else (one, other)))
    return one


def go_through_a_run(sites, both, asked):
    """With sound weights, then with NaN. The descriptions' notes must be the same too."""
    compared, notes = partial(same_unless_charged, sites, both, print), []

    def describe(site):
        told = site.describe({"dataset.label": None} | asked)
        assert isinstance(told, dict), told
        notes.append(told["notes"])
        return told

    schema = schema_of(compared(describe))
    assert notes[0] == notes[1]
    model = build_model(sites[0].experiment.model, schema.shape, len(schema.classes), 0, task=schema.task)
    for round, kind, scale in ((1, "train", 1), (2, "train", np.nan), (2, "evaluate", np.nan)):
        weights = {name: array * np.float32(scale) for name, array in get_weights(model).items()}
        request = {"round": round, "model": weights, "selected": True, "instruction": {}}
        reply = compared(lambda site, kind=kind, request=request: site.ask(kind, schema, **request))
        assert isinstance(reply, dict), reply
    return schema


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize(
    ("findings", "classes"),
    [(["hiv", "outcome"], []), (["outcome"], ["gone", "ill"])],
    ids=["columns", "names"],
)
def test_neighbours_with_findings(neighbours, findings, classes, part):
    """The extra record has the only unknown entry and the only positive, or a name that is not listed."""
    recode = {"outcome": {"well": "none"} if classes else {"well": 0, "ill": 0, "gone|leprosy": 1}}
    own = {"label": None, "findings": findings, "recode": recode, "split": "part", "drop": ["person"]}
    listed = {"classes": classes} if classes else {}
    sites, both = neighbours(own, {"outcome": "gone|leprosy", "part": part}, **listed)
    assert list(go_through_a_run(sites, both, {"dataset.findings": findings}).classes) == (
        classes or findings
    )


@pytest.mark.parametrize(("part", "radius"), [("train", 0.6), ("test", 7)])
def test_neighbours_with_masks(neighbours, part, radius):
    """The extra mask alone has the second class, and either fills the image or vanishes as it shrinks."""
    reading = {"name": "image-folder", "masks": "masks", "image_size": 8}
    own = {"path": "scans", "label": None, "groups": [], "drop": [], "mask_classes": {"a": 255, "b": 2}}
    (sites, both), model = neighbours(reading | own), "tests.tasks.made:pixelwise"
    for site in sites:
        scans(site.folder / "scans", count=12)
        edit_site_file(site.folder, imports=[model])
    for folder in ("images", "masks"):
        save(sites[1].folder / f"scans/north/{part}/{folder}/extra.png", 2 * disc((16, 16), 8, 8, radius))
    asked = {f"dataset.{key}": value for key, value in reading.items()}
    schema = go_through_a_run(sites, both, asked | {"model.name": model})
    assert schema.classes == ("background", "a", "b")


# Shrinking would take minutes.
@settings(
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(OWN_FILES, EXTRA_ROWS, st.sampled_from([1000, 1000, 1000, 3, 0.01]), EXPERIMENTS, st.data())
@example({}, {}, 0.01, {"dataset.site": "hiv"}, None)
@example({}, {}, 1000, {"dataset.folds": 2, "privacy.epsilon": None}, None)
@example({"audit": "hiv"}, {}, 1000, {"dataset.audit": "hiv", "privacy.epsilon": None}, None)
@example({}, {}, 1000, {"dataset.offered_as": "absent"}, None)
def test_neighbours_give_the_same_reply_unless_it_is_charged(neighbours, own, row, budget, experiment, data):
    if row.get("copies", 1) > 1:
        own, row = own | {"patient": "person"}, row | {"person": 999}
        experiment = experiment | {"privacy.unit": "patient"}
    sites, both = neighbours(own, row, epsilon=budget)

    compared = partial(same_unless_charged, sites, both, event)
    if isinstance(description := compared(lambda site: site.describe(experiment)), str):
        return
    try:
        honest = schema_of(description)
        honest = honest.by_attribute() if "training.steer_by" in experiment else honest
    except UserError:
        # A high minimum count has left no column to agree on.
        return
    for round in (1, 2, 3):
        schema, kind = data.draw(altered(honest)), data.draw(st.sampled_from(["train", "query", "evaluate"]))
        weights = np.ones(len(honest.groups) - data.draw(st.sampled_from([0, 0, 1])))
        request = training(honest, data.draw(st.sampled_from([1, 1e15, np.nan])), p=weights, weights=weights)
        topic = {"mwr": "likelihoods", "fedminmax": "group_sizes"}.get(experiment["strategy.name"], "context")
        topic = VALIDATION_SCORES if "decision" in experiment else topic
        rule = data.draw(st.sampled_from([None, {"positive": 0, "threshold": 0.1}, {"positive": 2}]))
        offsets = data.draw(st.sampled_from([None, [0.0, 1e38], [0.0] * 3]))
        request |= {"round": round, "topic": topic, "offsets": offsets, "rule": rule}
        compared(lambda site, asked=(kind, schema), request=request: site.ask(*asked, **request))
