"""An ordinary Flower app with MWR, sealing and group metrics. docs/how-to/flower-app.md says how to run it.

The sites share out scikit-learn's digits. Eights are rare in training, and every other camera is noisy.
"""

import json
import secrets
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.flower import (
    MWR,
    MWRClient,
    SealedGrid,
    SealingMod,
    SiteKey,
    aggregate_group_metrics,
    group_metrics,
)

DIGITS = load_digits(return_X_y=True)


def network(message=None):
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    if message:
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


def examples(context, split):
    site, sites = context.node_config["partition-id"], context.node_config["num-partitions"]
    pixels, digits = (torch.tensor(each) for each in DIGITS)
    seeded = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(digits), generator=seeded)[site::sites]
    pixels = pixels.float() / 16 + 0.2 * (site % 2) * torch.randn(pixels.shape, generator=seeded)
    validation, train = rows.tensor_split([len(rows) // 3])
    train = train[(digits[train] != 8) | (torch.rand(len(train), generator=seeded) < 0.15)]
    rows = train if split == "train" else validation
    return pixels[rows], digits[rows]


def validate(model, context):
    pixels, digits = examples(context, "validation")
    return group_metrics(digits, model(pixels).argmax(dim=1))


def key_of(context):
    """A real node names its key's file in its own node config, which no server can set."""
    name, folder = f"site-{context.node_config['partition-id']}", Path(context.run_config["folder"], "keys")
    return SiteKey(name, (folder / f"{name}.key").read_bytes(), folder / name)


client = ClientApp(mods=[SealingMod(key_of)])


@client.query("likelihoods")
def likelihoods(message, context):
    return MWRClient.likelihoods(message, examples(context, "train")[1])


@client.train()
def train(message, context):
    model, (pixels, digits) = network(message), examples(context, "train")
    mwr = MWRClient(message, context, model, digits, validation=validate(model, context))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    seeded = torch.Generator().manual_seed(message.content["config"]["server-round"])
    for batch in torch.randperm(len(digits), generator=seeded).split(32):
        losses = cross_entropy(model(pixels[batch]), digits[batch], reduction="none")
        optimizer.zero_grad()
        mwr.loss(losses, digits[batch]).backward()
        optimizer.step()
    content = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(digits)}),
    }
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    return Message(validate(network(message), context).to_records(), reply_to=message)


server = ServerApp()


@server.main()
def main(grid, context):
    settings = context.run_config
    if not (folder := Path(settings["folder"])).is_absolute():
        raise ValueError("""Give an absolute path, as in --run-config "folder='$PWD/runs/digits'".""")
    # In a simulation. A real site gets its key once, by some way other than Flower.
    keys = {f"site-{number}": secrets.token_bytes(32) for number in range(settings["sites"])}
    (folder / "keys").mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, key in keys.items():
        (folder / "keys" / f"{name}.key").write_bytes(key)

    torch.manual_seed(0)
    strategy = MWR(eta=settings["eta"], evaluate_metrics_aggr_fn=aggregate_group_metrics)
    result = strategy.start(SealedGrid(grid, keys), ArrayRecord(network().state_dict()), settings["rounds"])
    torch.save(result.arrays.to_torch_state_dict(), folder / "model.pt")
    by_round = {round: dict(metrics) for round, metrics in result.evaluate_metrics_clientapp.items()}
    (folder / "validation.json").write_text(json.dumps(by_round, indent=1))
