"""MWR+: version 1's arithmetic, the matching against known sensors, and whole runs of version 2."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torch.nn.functional import interpolate

from fairfl_flower.config import Experiment
from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.strategies import cells, matching
from fairfl_flower.strategies.mwr_plus import MWRPlus
from fairfl_flower.strategies.mwr_plus_site import MWRPlusSite
from tests.methods.bench import classification, schema_of
from tests.methods.runs import strategy
from tests.support import assert_same_weights
from tests.tables.made import clinic, saved

PLUS = strategy("mwr-plus")
tables = arrays(float, (3, 4), elements=st.floats(0.01, 100))


# The weights.


@given(tables, tables, st.floats(0.05, 1), st.floats(1, 20))
def test_the_mean_example_weight_is_one_within_the_limits(weights, sizes, least, most):
    found = cells.normalised(weights, sizes, least, most)
    assert np.average(found, weights=sizes) == pytest.approx(1)
    assert ((least <= found) & (found <= most)).all()
    ratios = (found / weights)[(least < found) & (found < most)]
    assert ratios == pytest.approx(np.full(len(ratios), ratios[:1]))


def test_classes_start_with_equal_totals_whatever_their_strata():
    sizes = np.array([[50, 10, 5, 0, 0, 0], [0, 20, 5, 10, 0, 0]])
    assert cells.balanced(sizes, classes=3)[1] == pytest.approx([0.625, 0.625, 2.5, 2.5, 1, 1])


def test_weight_moves_by_the_ratio_of_errors_and_an_unseen_cell_keeps_its_own():
    ones, errors = np.ones((1, 3)), np.array([[0.4, 0.1, np.nan]])
    for scale in (1, 0.05):
        assert cells.multiplied(ones, ones, errors * scale, eta=1)[0] == pytest.approx([2, 0.5, 1])


def rates(n, wrong, validated=None):
    counts = np.array([[n], [wrong]], float)
    return cells.error_rates(counts, counts, 0 * counts if validated is None else np.array(validated))[0]


def test_many_examples_speak_for_themselves_and_few_do_not():
    found = rates([1e5, 1e5, 2, 0], [3e4, 1e4, 2, 0])
    assert found[:3] == pytest.approx([0.3, 0.1, 0.23], abs=0.01)
    assert np.isnan(found[3])


def test_a_group_learnt_by_heart_is_judged_by_validation():
    assert rates([1000, 1000], [100, 20])[1] < 0.04
    assert 0.3 < rates([1000, 1000], [100, 20], validated=[[[50, 50]], [[5, 20]]])[1] < 0.4


def test_only_the_best_group_is_held():
    weights, errors = np.array([[0.5, 2, 3.5, 9]]), np.array([[0.01, 0.2, 0.3, np.nan]])
    assert cells.holding_best(weights, np.ones((1, 4)), errors)[0] == pytest.approx([2, 0, 0, 0])


def server(**settings):
    """Site a can imitate b. Each has 100 examples of two classes."""
    federation = SimpleNamespace(
        sites=["a", "b"],
        sizes={"a": 200, "b": 200},
        schema=schema_of("01"),
        task=classification(2),
        experiment=Experiment(),
    )
    profiles = {
        site: {"sizes": [100, 100], "signature": np.full(6, x)} for site, x in [("a", 0.1), ("b", 0.5)]
    }
    imitations = {"a": {"sensors": [{"noise_std": 0.3}]}, "b": {"sensors": [None]}}
    method = MWRPlus(MWRPlus.Settings(**settings), federation)
    method.prepare(
        SimpleNamespace(ask=lambda topic, *_, **__: profiles if topic == "profile" else imitations)
    )
    return method


@pytest.mark.parametrize(("most", "shares", "carried"), [(1, [0.25, 0.75], 1.25), (0.5, [0.5, 0.5], 1)])
def test_a_site_trains_for_the_cells_that_it_imitates(most, shares, carried):
    method = server(matched_share=most)
    method.weights = np.array([[0.5, 0.5], [0.6, 2.4]])
    told = method.instruct(None, "a")
    assert told["weights"] == pytest.approx(np.array([[1, 1], [0.4, 1.6]]))
    assert (told["shares"], told["sensors"]) == (pytest.approx(shares), [{"noise_std": 0.3}])
    updates = [
        SimpleNamespace(site=s, examples=200, model={"w": np.array([x])}) for s, x in [("a", 1.0), ("b", 0.0)]
    ]
    assert method.aggregate(SimpleNamespace(), updates)["w"] == pytest.approx(carried / (carried + 1.5))


def test_mistakes_on_imitations_count_for_the_imitated_site():
    tally = np.array([[[1e4, 1e4], [1e4, 1e4]], [[100, 100], [1000, 4000]]])
    update = SimpleNamespace(site="a", extra={"tally": tally})
    errors = server().errors(SimpleNamespace(validation={}), [update])
    assert errors == pytest.approx(np.array([[0.01, 0.01], [0.1, 0.4]]), rel=0.02)


def test_an_impossible_tally_is_refused():
    with pytest.raises(ValueError, match="impossible"):
        server().check(SimpleNamespace(site="b", extra={"tally": np.array([[[5, 5]], [[0, 6]]])}))


def test_a_site_under_its_floor_has_its_weights_eased():
    method, events = server(), []
    method.weights = np.array([[0.25, 4], [0.25, 4]])
    for correct in (950, 800):
        counts = {
            site: GroupCounts(np.array([1000, 1000]), np.array([best, 700]), np.zeros(2))
            for site, best in [("a", correct), ("b", 950)]
        }
        method.enforce_floors(SimpleNamespace(validation=counts, event=lambda *each: events.append(each[:2])))
    assert events == [("a", "floor")]
    assert method.weights == pytest.approx(np.array([[0.25**0.75, 4**0.75], [0.25, 4]]))


# The matching.


def scenes(seed, count=128):
    """Bright patches with sharp edges on black, where clipping halves the noise."""
    generator = torch.Generator().manual_seed(seed)
    patches = interpolate(torch.rand(count, 1, 8, 8, generator=generator), size=24)
    return patches * (patches > 0.5)


def signature(pixels, **faults):
    return (
        matching.signatures(sense(pixels, Sensor(**faults), torch.Generator().manual_seed(5))).mean(0).numpy()
    )


@given(arrays(np.float32, st.tuples(st.just(2), *[st.integers(1, 6)] * 3), elements=st.sampled_from([0, 1])))
def test_every_signature_lies_in_the_range_that_privacy_assumes(pixels):
    found = matching.signatures(torch.from_numpy(pixels))
    assert ((found >= 0) & (found <= 1 + 1e-6)).all()


@pytest.mark.parametrize(
    "faults",
    [
        {"noise_std": 0.1},
        {"noise_std": 1.1},
        {"blur": 1.5},
        {"resolution": 0.5},
        {"brightness": 0.3, "noise_std": 0.05},
    ],
)
def test_a_sensor_is_recovered_from_other_images(faults):
    found = matching.imitate(
        signature(scenes(1), **faults), matching.trying_on(scenes(0)), list(matching.FAULTS)
    )
    if "resolution" in faults and found.resolution == 1:
        # Halving the resolution is all but a blur of 0.9 pixels.
        faults = {"blur": 0.9}
    assert found.model_dump(exclude_defaults=True) == pytest.approx(faults, rel=0.12)


def test_a_noisy_site_adds_only_the_noise_that_it_lacks():
    own = sense(scenes(0) / 4 + 0.4, Sensor(noise_std=0.06), torch.Generator().manual_seed(1))
    found = matching.imitate(
        signature(scenes(1) / 4 + 0.4, noise_std=0.1), matching.trying_on(own), ["noise_std"]
    )
    assert found.noise_std == pytest.approx(0.08, abs=0.01)


@pytest.mark.parametrize("faults", [{"noise_std": 0.4}, {"blur": 2}])
def test_a_poor_sensor_cannot_imitate_a_good_one(faults):
    own = sense(scenes(0), Sensor(**faults), torch.Generator().manual_seed(1))
    assert matching.imitate(signature(scenes(1)), matching.trying_on(own), list(matching.FAULTS)) is None


def test_the_ladder_finds_the_noise_without_further_trials():
    torch.manual_seed(0)
    through = matching.interpolating(matching.signatures_on_ladder(scenes(0)).mean(0).numpy())
    found = matching.imitate(signature(scenes(1), noise_std=0.3), through, ["noise_std"])
    assert found.noise_std == pytest.approx(0.3, abs=0.03)


def test_like_sensors_are_of_one_kind():
    sensors = [{}, {"noise_std": 0.4}, {}, {"blur": 2}, {"noise_std": 0.42}]
    by_site = {str(k): signature(scenes(k), **each) for k, each in enumerate(sensors)}
    kinds, _ = matching.sort_into_kinds(by_site | {"table": None})
    assert len({*kinds.values()}) == 3
    assert (kinds["0"], kinds["1"], "table" in kinds) == (kinds["2"], kinds["4"], False)


def test_any_number_of_sensors_makes_few_kinds():
    kinds, means = matching.sort_into_kinds({str(k): np.full(6, 1.5**-k) for k in range(14)})
    assert len({*kinds.values()}) == len(means) == matching.MAX_KINDS


def test_the_drawn_share_is_degraded_and_the_rest_is_untouched():
    schema = SimpleNamespace(kind="image", mean=(0.5,), std=(0.25,))
    instruction = {"sensors": [{"brightness": 0.5}], "shares": [0.25, 0.75], "weights": [[1, 1], [1, 1]]}
    site = MWRPlusSite(
        "a", 1, None, None, instruction, {}, None, torch.device("cpu"), SimpleNamespace(schema=schema), None
    )
    site.start(None)
    torch.manual_seed(0)
    # White is 2 once scaled, and half as bright is 0.
    viewed, views = site.view(torch.full((2000, 1, 1, 1), 2.0))
    assert viewed.flatten().tolist() == (2 - 2 * views).tolist()
    assert views.float().mean() == pytest.approx(0.75, abs=0.03)


# Whole runs.


def test_without_weights_or_matching_it_is_fedavg(quick_run):
    neutral = strategy("mwr-plus", min_weight=1, max_weight=1, matched_share=0, max_best_drop=1)
    assert_same_weights(quick_run(neutral), quick_run(strategy("fedavg")), atol=1e-5)


@pytest.mark.parametrize("more", [{}, {"training.precision": "bfloat16"}])
def test_clean_sites_find_the_noise_and_weight_moves_to_the_noisy_one(quick_run, more):
    noisy = {"clients.devices": {"site-2": {"noise_std": 0.6}}, "training.rounds": 8}
    outcome = quick_run(PLUS | noisy | more)["outcome"]
    found = re.fullmatch(r"site-2, by noise_std ([\d.]+)", *outcome["imitates"]["site-0"])
    assert float(found[1]) == pytest.approx(0.6, abs=0.06)
    assert outcome["imitates"]["site-2"] == []
    assert outcome["mean_weight"]["site-2"] > 1.2 * outcome["mean_weight"]["site-0"]


def test_it_matches_noise_that_is_in_the_files_and_in_no_setting(quick_run, tmp_path):
    for seed, (site, noise) in enumerate([("good", 0), ("poor", 0.3)]):
        pixels = sense(scenes(seed), Sensor(noise_std=noise), torch.Generator().manual_seed(0))
        for k, image in enumerate((pixels[:, 0] * 255).round().byte().numpy()):
            (folder := tmp_path / "images" / site / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{k}.png")
    dataset = {"name": "image-folder", "path": tmp_path / "images", "sites": {"good": "good", "poor": "poor"}}
    imitates = quick_run(PLUS | {"dataset": dataset, "model.name": "mlp"})["outcome"]["imitates"]
    assert float(imitates["good"][0].removeprefix("poor, by noise_std ")) == pytest.approx(0.3, abs=0.03)


def test_on_a_table_the_weights_work_alone(quick_run, tmp_path):
    dataset = {
        "name": "csv",
        "path": saved(clinic(900), tmp_path / "a.csv"),
        "label": "outcome",
        "groups": "sex",
    }
    summary = quick_run(PLUS | {"dataset": dataset, "training.rounds": 3})
    assert list(summary["outcome"]["imitates"].values()) == [[]] * len(summary["sites"])
    weights = pd.read_csv(summary["folder"] / "traces.csv").groupby("round").value.nunique()
    assert weights[1] == 4 < weights[3]
