"""MWR in an app without sealing, started by Flower's own `start`."""

import math

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg, Strategy
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.flower import MWR, GroupMetrics, MWRClient
from tests.flower.grids import Nodes, site_of

LABELS = [["a", "a", "a", "b"], ["a", "b", "b", "c"]]


def app_of(work, labels=LABELS, **noise):
    """`work` takes the message, the context, the model and the site's labels."""
    app = ClientApp()

    @app.query("likelihoods")
    def likelihoods(message, context):
        return MWRClient.likelihoods(message, labels[site_of(context)], **noise)

    @app.train()
    def train(message, context):
        model = nn.Linear(2, 3)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        work(message, context, model, labels[site_of(context)])
        content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": 4})}
        return Message(RecordDict(content), reply_to=message)

    return app


def start(strategy, grid, rounds=1, **options):
    torch.manual_seed(0)
    return strategy.start(grid, ArrayRecord(nn.Linear(2, 3).state_dict()), rounds, **options)


def errors(grid):
    return [reply.error.reason for _, reply in grid.carried if reply.has_error()]


def test_a_worked_example_over_two_rounds():
    seen = []

    def work(message, context, model, labels):
        mwr = MWRClient(message, context, model, labels)
        if site_of(context) == 0:
            before, loss = mwr.weights, mwr.loss(torch.tensor([1.0, 1, 1, 3]), labels)
            seen.append((before, loss.item(), sum(each.abs().sum().item() for each in model.parameters())))

    strategy, grid = MWR(eta=0.5, l1=0.1, fraction_evaluate=0), Nodes(app_of(work), 2)
    start(strategy, grid, rounds=2)
    assert type(strategy).start is Strategy.start
    assert strategy.p == {"a": 1 / 2, "b": 3 / 8, "c": 1 / 8}
    # 1 / p is 2 and 8/3, whose mean over three a and one b is 13/6.
    (first, loss, norm), (second, _, _) = seen
    assert first == pytest.approx({"a": 12 / 13, "b": 16 / 13})
    assert loss == pytest.approx((3 * 12 / 13 + 3 * 16 / 13) / 4 + 0.1 * norm)
    # b's loss was higher by 2, so its weight gains a factor exp(0.5 * 2) on a's.
    assert second["b"] / second["a"] == pytest.approx(4 / 3 * math.e)
    assert (3 * second["a"] + second["b"]) / 4 == pytest.approx(1)
    assert [request.metadata.message_type for request, _ in grid.carried].count("query.likelihoods") == 2


def test_with_nothing_to_move_it_is_flowers_fedavg():
    def work(message, context, model, labels):
        inputs = torch.randn(4, 2, generator=torch.Generator().manual_seed(site_of(context)))
        losses = cross_entropy(
            model(inputs), torch.tensor(["abc".index(y) for y in labels]), reduction="none"
        )
        weighted = "mwr" in message.content
        (
            MWRClient(message, context, model, labels).loss(losses, labels) if weighted else losses.mean()
        ).backward()
        torch.optim.SGD(model.parameters(), lr=1).step()

    def trained(kind, **settings):
        result = start(kind(fraction_evaluate=0, **settings), Nodes(app_of(work), 2), rounds=3)
        return result.arrays["weight"].numpy()

    np.testing.assert_allclose(trained(MWR, eta=0, l1=0, target="observed"), trained(FedAvg), atol=1e-6)
    assert np.abs(trained(MWR, eta=0.5, l1=0, target="observed") - trained(FedAvg)).max() > 0.01


@pytest.mark.parametrize(("warm_up_rounds", "tripped"), [(0, [False, True]), (1, [False, False])])
def test_a_fall_of_the_best_group_eases_the_weights(warm_up_rounds, tripped):
    seen = []

    def work(message, context, model, labels):
        right = {1: 950, 2: 700}[message.content["config"]["server-round"]]
        validation = GroupMetrics({"a": 1000, "b": 1000}, {"a": right, "b": 500})
        mwr = MWRClient(message, context, model, labels, validation=validation)
        if site_of(context) == 0:
            seen.append((mwr.under_floor, mwr.weights["b"] / mwr.weights["a"]))

    strategy = MWR(warm_up_rounds=warm_up_rounds, pull_back=0.5, fraction_evaluate=0)
    start(strategy, Nodes(app_of(work), 2), rounds=2)
    assert [under for under, _ in seen] == tripped
    assert seen[1][1] == pytest.approx((4 / 3) ** (0.5 if tripped[1] else 1))


def test_a_late_node_may_bring_a_new_group():
    def work(message, context, model, labels):
        MWRClient(message, context, model, labels).loss(torch.ones(4), labels)

    strategy = MWR(fraction_evaluate=0)
    grid = Nodes(app_of(work, [*LABELS, ["0", "0", "a", "a"]]), 3)
    late = grid.online.pop()
    start(
        strategy,
        grid,
        rounds=2,
        evaluate_fn=lambda round, _: grid.online.append(late) if round == 1 else None,
    )
    assert strategy.p["0"] == pytest.approx(1 / 6)
    assert len(grid.carried) == 2 + 2 + 1 + 3
    assert not errors(grid)


def test_a_node_without_likelihoods_sits_out_and_none_at_all_stops_the_run():
    trained = []
    grid = Nodes(app_of(lambda _, context, *__: trained.append(site_of(context)), [LABELS[0], []]), 2)
    start(MWR(fraction_evaluate=0), grid)
    assert trained == [0]
    with pytest.raises(RuntimeError, match=r'@app.query\("likelihoods"\)'):
        start(MWR(), Nodes(ClientApp(), 2))


def test_noise_covers_all_named_groups_and_has_the_papers_scale():
    grid = Nodes(ClientApp(), 1)
    question, labels = Message(RecordDict(), grid.online[0], "query.likelihoods"), [0, 1] * 500

    def told(**noise):
        return dict(MWRClient.likelihoods(question, labels, **noise).content["mwr"])

    assert told(epsilon=0, names=range(4)) == {"groups": ["0", "1", "2", "3"], "likelihoods": [0.25] * 4}
    # The difference of two draws has a standard deviation of twice the scale, here 2 / 1000 / 0.5.
    gaps = [np.subtract(*told(epsilon=0.5, names=[0, 1])["likelihoods"]) for _ in range(600)]
    assert np.std(gaps) == pytest.approx(0.008, rel=0.25)
    for noise in ({"epsilon": 1}, {"epsilon": -1, "names": [0, 1]}, {"names": [0]}):
        with pytest.raises(ValueError, match="names"):
            told(**noise)


@pytest.mark.parametrize(
    ("kind", "batch", "words"),
    [
        (FedAvg, (torch.ones(1), ["a"]), "must use that strategy"),
        (MWR, (torch.ones(()), ["a"]), 'reduction="none"'),
        (MWR, (torch.ones(2), ["a"]), "2 values for 1"),
        (MWR, (torch.ones(1), ["a"], ["F"]), "a/F"),
    ],
)
def test_a_mistake_at_the_node_is_named(kind, batch, words):
    grid = Nodes(app_of(lambda *arguments: MWRClient(*arguments).loss(*batch)), 2)
    start(kind(fraction_evaluate=0), grid)
    assert words in errors(grid)[0]


@pytest.mark.parametrize("settings", [{"eta": -0.003}, {"target": "even"}, {"l1": math.nan}, {"etta": 1}])
def test_a_bad_setting_is_refused_at_once(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        MWR(**settings)
