"""A model's results on a site's examples."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.metrics.counts import GroupCounts


def predict_logits(
    model: nn.Module, examples: Examples, device: torch.device, batch_size: int
) -> torch.Tensor:
    """In the examples' order. A split's sensor noise is the same every time."""
    model.eval()
    with torch.no_grad():
        batches = examples.batches(batch_size, examples.fixed_seed, device)
        logits = [model(batch.inputs).cpu() for batch in batches]
    return torch.cat(logits) if logits else torch.empty(0, len(examples.schema.classes))


def count_results(logits: torch.Tensor, examples: Examples) -> GroupCounts:
    labels = torch.from_numpy(examples.labels)
    losses, correct = cross_entropy(logits, labels, reduction="none"), logits.argmax(dim=1) == labels
    return GroupCounts.tally(
        examples.groups, correct.numpy(), losses.numpy(), group_count=len(examples.schema.groups)
    )
