"""A model's results on a site's examples."""

import torch
from torch import nn

from fairfl_flower.clients.features import stored_features
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.tasks import task_of


def predict_logits(
    model: nn.Module, examples: Examples, device: torch.device, batch_size: int
) -> torch.Tensor:
    """In the examples' order. A split's sensor noise is the same every time."""
    model.eval()
    with stored_features(model, examples, device, batch_size), torch.no_grad():
        batches = examples.batches(batch_size, examples.fixed_seed, device)
        logits = [model(batch.inputs).cpu() for batch in batches]
    shape = task_of(examples.schema).output_shape(examples.schema.shape)
    return torch.cat(logits) if logits else torch.empty(0, *shape)


def count_results(logits: torch.Tensor, examples: Examples) -> GroupCounts:
    return task_of(examples.schema).tally(logits, examples.labels, examples.groups)
