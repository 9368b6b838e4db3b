"""For deployed_round.py: a Flower app as its tutorial lays one out, with PyTorch and no data to load."""

import json
import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.nn.functional import cross_entropy

server, client = ServerApp(), ClientApp()
EXAMPLES = 50


def network(message=None):
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))
    if message:
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


def loss_of(model):
    return cross_entropy(model(torch.rand(EXAMPLES, 64)), torch.randint(10, (EXAMPLES,)))


@client.train()
def train(message, context):
    model = network(message)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    loss_of(model).backward()
    optimizer.step()
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": EXAMPLES})}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    with torch.no_grad():
        metrics = MetricRecord({"loss": loss_of(network(message)).item(), "num-examples": EXAMPLES})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    rounds, ends = int(context.run_config["rounds"]), []
    result = FedAvg().start(
        grid, ArrayRecord(network().state_dict()), rounds, evaluate_fn=lambda *_: ends.append(time.time())
    )
    assert len(result.train_metrics_clientapp) == len(result.evaluate_metrics_clientapp) == rounds
    # The first is from before round 1.
    Path(context.run_config["ends"]).write_text(json.dumps(ends[1:]))
