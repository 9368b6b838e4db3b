import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import norm

import fairfl_flower
from fairfl_flower.clients import offsets
from tests.support import assert_same_weights


def fitted(logits, labels, strata=1, groups=None):
    classes, groups = logits.shape[1], labels if groups is None else groups
    validation = SimpleNamespace(
        schema=SimpleNamespace(classes=range(classes), strata=range(strata)),
        labels=labels,
        groups=groups,
        group_sizes=np.bincount(groups, minlength=classes * strata),
    )
    return offsets.fit_offsets(torch.from_numpy(logits), validation)


def two_normals(bias, n=2000):
    """Classes 0 and 1 score N(-2, 2) and N(2, 2) less `bias`. Class 2 is never mistaken."""
    quantiles = norm(scale=2).ppf((np.arange(n) + 0.5) / n)
    labels = np.repeat([0, 1, 2], n)
    score = np.concatenate([quantiles - 2, quantiles + 2, quantiles]) - bias
    return np.column_stack([0 * score, score, np.where(labels == 2, 99, -99)]), labels


def test_they_undo_a_bias_between_two_symmetric_classes():
    found = fitted(*two_normals(bias=1))
    assert found == pytest.approx([0, 1, 0], abs=offsets.STEP)


def test_they_stop_where_the_best_group_has_paid_its_limit():
    logits, labels = (each[:4000] for each in two_normals(bias=2))
    found = fitted(logits[:, :2], labels)
    paid = norm(-4, 2).cdf(0) - norm(-4, 2).cdf(found[0] - found[1])
    assert 0.02 < paid <= offsets.MAX_BEST_DROP


def test_a_group_with_an_attribute_raises_its_class():
    logits, labels = two_normals(bias=1)
    found = fitted(logits, labels, strata=2, groups=2 * labels + np.arange(len(labels)) % 2)
    assert found == pytest.approx([0, 1, 0], abs=2 * offsets.STEP)


@given(st.lists(st.integers(0, 3), max_size=30), st.integers(0, 99))
def test_a_class_that_the_site_lacks_is_never_raised(labels, seed):
    labels = np.array(labels, dtype=int)
    found = fitted(np.random.default_rng(seed).normal(size=(len(labels), 4)), labels)
    assert np.isfinite(found).all()
    assert not found[np.bincount(labels, minlength=4) == 0].any()


def test_they_change_a_sites_results_and_predictions_but_not_the_model(quick_run, tmp_path):
    plain, finished = (quick_run({"training.site_offsets": on}) for on in (False, True))
    assert_same_weights(plain, finished)
    assert plain["sites"]["site-0"]["logit_offsets"] is None
    assert any(finished["sites"][site]["groups"] != each["groups"] for site, each in plain["sites"].items())

    Image.fromarray(np.eye(8, dtype=np.uint8) * 200).save(image := tmp_path / "new.png")
    site = max(finished["sites"], key=lambda name: sum(finished["sites"][name]["logit_offsets"]))
    shared, own = (
        np.array(list(fairfl_flower.predict(finished["folder"], image, site=each)[0].values())[2:-2])
        for each in (None, site)
    )
    odds = shared * np.exp(finished["sites"][site]["logit_offsets"])
    assert own == pytest.approx(odds / odds.sum(), rel=1e-4)
    assert own != pytest.approx(shared, rel=1e-2)

    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(fairfl_flower.export(finished["folder"], site=site))
    pixels = np.eye(8, dtype=np.float32)[None, None] * 200 / 255
    assert session.run(None, {"inputs": pixels})[0][0] == pytest.approx(own, rel=1e-3)


def test_a_site_without_offsets_is_named(quick_run, tmp_path):
    folder = quick_run({"training.site_offsets": True, "training.rounds": 1})["folder"]
    summary = json.loads((folder / "summary.json").read_text())
    summary["sites"]["site-1"]["logit_offsets"] = None
    (folder / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(fairfl_flower.UserError, match="no logit offsets for site-1"):
        fairfl_flower.predict(folder, tmp_path, site="site-1")
