"""A model's results on a site's examples."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.metrics.counts import GroupCounts


def measure(model: nn.Module, examples: Examples, device: torch.device, batch_size: int) -> GroupCounts:
    """Counts and plain losses by group. A split's sensor noise is the same every time."""
    model.eval()
    losses, correct = [torch.empty(0)], [torch.empty(0, dtype=torch.bool)]
    with torch.no_grad():
        for batch in examples.batches(batch_size, examples.fixed_seed, device):
            logits = model(batch.inputs)
            losses.append(cross_entropy(logits, batch.labels, reduction="none").cpu())
            correct.append((logits.argmax(dim=1) == batch.labels).cpu())
    return GroupCounts.tally(
        examples.groups, torch.cat(correct).numpy(), torch.cat(losses).numpy(), len(examples.schema.groups)
    )
