"""Every field that a private site sends is noised and charged for, or declared public."""

import fnmatch

import numpy as np
import pytest
import torch

from fairfl_flower import Local, Method
from fairfl_flower.clients import private_training
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.config import StrategySettings
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.strategies import BUILT_IN, method_and_settings
from fairfl_flower.trees import unflatten
from tests.methods.runs import strategy, with_parts
from tests.privacy.sites import PRIVATE
from tests.tables.made import clinic, saved

PUBLIC = None
# Each field -> the charge that it follows from.
FIELDS = {
    "describe.examples": "training size",
    "describe.channels.count": "training size",
    "describe.channels.[ms]*": PUBLIC,
    "describe.columns.moments.*": "value means",
    "describe.columns.categories": "category names",
    "describe.notes": "value ranges",
    **{f"describe.columns.{name}": PUBLIC for name in ("name", "holds", "missing")},
    **{f"describe.attributes.{name}": PUBLIC for name in ("name", "levels", "missing")},
    **{f"describe.{name}": PUBLIC for name in ("kind", "classes", "shape", "shares_test_set")},
    "*.privacy.*": "training size",
    "*.validation.*": "validation counts",
    "fit.num_examples": "training size",
    "fit.update.seconds": "training size",
    "fit.update.model.*": "training steps",
    "fit.update.training.*": "training counts",
    "fit.update.extra.weights": "training counts",
    "fit.update.extra.tally": "training counts",
    "fit.update.extra.mean_weight": "training counts",
    "fit.update.extra.loss": "training counts",
    "fit.update.extra.breach.*": "validation counts",
    "fit.update.extra.change.*": "training steps",
    "fit.update.extra.snapshot.*": "training steps",
    "training_loss.loss": "training counts",
    "fit.update.parts.scaffold.change.*": "training steps",
    "likelihoods.likelihoods": "group sizes",
    "group_sizes.sizes": "group sizes",
    "profile.sizes": "group sizes",
    "profile.signature": "sensor signature",
    "imitations.sensors.noise_std": "signatures under added noise",
    **{f"context.{name}": PUBLIC for name in ("available", "cpu", "bandwidth")},
    **{f"evaluate.{name}": "test counts" for name in ("test.*", "scores.*", "loss", "num_examples")},
    "evaluate.rule.*": PUBLIC,
    "validation-scores.scores.*": "validation scores",
}
SETTINGS = {name: {} for name in BUILT_IN} | {"incentive": {"contribution": "size"}}
# What the others do not need.
MORE = {"fedbn": {"model.name": "tests.methods.plugins:normalised"}, "trimmed-mean": {"clients.count": 3}}


def is_covered(name):
    method, settings = method_and_settings(StrategySettings(name=name, **SETTINGS[name]))
    return method.local.why_not_private(settings) is None


@pytest.fixture
def sent(monkeypatch):
    """All that each of the NumPyClient's methods returns, as (field, value)."""
    fields = []

    def leaves(node, path):
        if isinstance(node, dict):
            return [leaf for key, value in node.items() for leaf in leaves(value, f"{path}.{key}")]
        if isinstance(node, list):
            return [leaf for item in node for leaf in leaves(item, path)]
        return [] if node is None else [(path, np.asarray(node).tolist())]

    def opened(reply, arrays=()):
        return unflatten(reply["outline"], arrays) | {key: reply[key] for key in reply if key != "outline"}

    def watch(name, tree):
        method = getattr(SiteClient, name)

        def watched(client, *request):
            reply = method(client, *request)
            topic = opened(request[1], request[0])["topic"] if name == "query" else name
            fields.extend(leaves(tree(reply), topic.replace("get_properties", "describe")))
            return reply

        monkeypatch.setattr(SiteClient, name, watched)

    watch("get_properties", opened)
    watch("query", lambda reply: opened(reply[1], reply[0]))
    watch("fit", lambda reply: opened(reply[2], reply[0]) | {"num_examples": reply[1]})
    watch("evaluate", lambda reply: opened(reply[2]) | {"loss": reply[0], "num_examples": reply[1]})
    return fields


def unexplained(sent, summary):
    charged = {PUBLIC, *summary["privacy"]["site-0"]["covered"]}
    known = [pattern for pattern, charge in FIELDS.items() if charge in charged]
    return {field for field, _ in sent if not any(fnmatch.fnmatch(field, pattern) for pattern in known)}


def changed_by_the_records(quick_run, sent, monkeypatch, folder, settings):
    """Runs on one table, and then on quite another with the same noised answers and no gradients.

    A field that differs has reached the records in some other way.
    """
    answers, noised = [], Curator.noised
    no_gradients = lambda model, *_: [0] * len(list(model.parameters()))  # noqa: E731
    monkeypatch.setattr(private_training, "trial_step", lambda *_: no_gradients)
    monkeypatch.setattr(private_training, "gaussian", lambda std, *shape: torch.full(shape, std))

    def record(curator, *given, **more):
        answers.append(noised(curator, *given, **more))
        return answers[-1]

    def replay(curator, *given, **more):
        noised(curator, *given, **more)
        return answers.pop(0)

    other = clinic(2100, seed=1)
    other.loc[:99, ["weight", "ward"]] = None, "EAST"
    transcripts = []
    for number, (frame, mechanism) in enumerate([(clinic(3000), record), (other, replay)]):
        monkeypatch.setattr(Curator, "noised", mechanism)
        dataset = {"name": "csv", "path": saved(frame, folder / f"{number}.csv"), "label": "outcome"}
        summary = quick_run(
            PRIVATE | {"dataset": dataset | {"groups": "sex"}, "training.batch_size": 700} | settings
        )
        transcripts.append(sent.copy())
        sent.clear()
    differing = {one[0] for one, other in zip(*transcripts, strict=True) if one != other}
    return unexplained(transcripts[0], summary), differing


@pytest.mark.parametrize("name", list(filter(is_covered, SETTINGS)))
def test_every_field_is_charged_or_public_and_nothing_else_depends_on_the_records(
    quick_run, sent, monkeypatch, tmp_path, name
):
    settings = strategy(name, **SETTINGS[name]) | MORE.get(name, {})
    assert changed_by_the_records(quick_run, sent, monkeypatch, tmp_path, settings) == (set(), set())


def test_the_same_holds_with_parts(quick_run, sent, monkeypatch, tmp_path):
    settings = with_parts("mwr", ["scaffold", "fedbn"]) | MORE["fedbn"]
    assert changed_by_the_records(quick_run, sent, monkeypatch, tmp_path, settings) == (set(), set())


def test_the_same_holds_with_a_decision(quick_run, sent, monkeypatch, tmp_path):
    settings = {"decision": {"positive": "ill", "sensitivity": 0.8, "calibrate": True, "by": "site"}}
    assert changed_by_the_records(quick_run, sent, monkeypatch, tmp_path, settings) == (set(), set())


def test_so_is_every_field_for_images(quick_run, sent):
    summary = quick_run(PRIVATE)
    assert not unexplained(sent, summary)
    assert {"describe.channels.mean", "fit.update.model.1.weight", "evaluate.test.n"} <= dict(sent).keys()


def test_so_is_every_field_of_sensor_matching(quick_run, sent):
    # So large an epsilon that these small sites' signatures stand out from its noise.
    settings = {"privacy.epsilon": 100, "clients.devices": {"site-1": {"noise_std": 0.6}}}
    summary = quick_run(PRIVATE | strategy("mwr-plus") | settings)
    assert not unexplained(sent, summary)
    assert {"profile.signature", "imitations.sensors.noise_std"} <= dict(sent).keys()


class LeakySite(Local):
    releases = ()
    total = 0.0

    def weigh(self, batch):
        self.total += float(batch.inputs.sum())
        return super().weigh(batch)

    def finish(self):
        return {"total": self.total}


class Leaky(Method):
    local = LeakySite


def test_a_field_without_noise_is_caught_both_ways(quick_run, sent, monkeypatch, tmp_path):
    found = changed_by_the_records(quick_run, sent, monkeypatch, tmp_path, strategy(f"{__name__}:Leaky"))
    assert found == ({"fit.update.extra.total"},) * 2
