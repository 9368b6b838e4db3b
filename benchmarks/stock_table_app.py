"""For speed.py: logistic regression with Flower's own FedAvg, as its tutorial lays an app out.

It is spared the reading and encoding of the table, which speed.py has done for it.
"""

import functools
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

server = ServerApp()
client = ClientApp()
read = functools.cache(torch.load)


def load(message, context, split):
    inputs, labels = read(context.run_config["sites"])[int(context.node_config["partition-id"])][split]
    model = nn.Linear(inputs.shape[1], 2)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model, inputs, labels


@client.train()
def train(message, context):
    model, inputs, labels = load(message, context, "train")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for batch in torch.randperm(len(labels)).split(16):
        optimizer.zero_grad()
        cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels)})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message
    )


@client.evaluate()
def evaluate(message, context):
    model, inputs, labels = load(message, context, "validation")
    with torch.no_grad():
        loss = cross_entropy(model(inputs), labels).nan_to_num().item()
    metrics = MetricRecord({"loss": loss, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    sites, rounds, ends = read(context.run_config["sites"]), int(context.run_config["rounds"]), []
    start = ArrayRecord(nn.Linear(sites[0]["train"][0].shape[1], 2).state_dict())
    strategy = FedAvg(
        min_train_nodes=len(sites), min_evaluate_nodes=len(sites), min_available_nodes=len(sites)
    )
    result = strategy.start(grid, start, rounds, evaluate_fn=lambda *_: ends.append(time.time()))
    assert len(result.train_metrics_clientapp) == len(result.evaluate_metrics_clientapp) == rounds
    # The first is from before round 1.
    Path(context.run_config["ends"]).write_text(json.dumps(ends[1:]))
