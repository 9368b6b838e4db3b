"""Running a model so that what it gives for one record depends on no other, whatever its weights.

The server chooses the weights, and can magnify a difference in the last bit into any output. So:

- The model's code sees one example at a time, and nothing that it stores in its tensors is kept.
- Every pass has the same shape, because kernels round differently from one batch size to another.
- A record on which something fails is left out alone.
"""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.func import functional_call

from fairfl_flower.privacy.noise import uniform

Result = TypeVar("Result")


def alone(model: nn.Module, example: torch.Tensor) -> torch.Tensor:
    """The output for one example, from copies of the weights.

    Under `vmap` it is fast, and fails for a model that branches on an example's values.
    """
    copies = {name: tensor.clone() for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    return functional_call(model, copies, example[None].clone())[0]


def passes(count: int, slots: int) -> Iterator[tuple[torch.Tensor, int]]:
    """Each pass's rows, and how many are its own. The rest repeat the last, so fail only where it does."""
    for first in range(0, count, slots):
        yield torch.arange(first, first + slots).clamp(max=count - 1), min(slots, count - first)


@torch.no_grad()
def outputs(model: nn.Module, inputs: torch.Tensor, slots: int) -> torch.Tensor:
    if slots == 1:
        return torch.stack([alone(model, example) for example in inputs])
    forward = torch.vmap(lambda example: alone(model, example))
    return torch.cat([forward(inputs[rows])[:own] for rows, own in passes(len(inputs), slots)])


def shuffled(positions: np.ndarray) -> np.ndarray:
    """Should a slot matter after all, one more record then changes the slot of one other, not of all."""
    return positions[np.argsort(uniform(len(positions)))]


def without_failures(work: Callable[[np.ndarray], Result], positions: np.ndarray) -> Iterator[Result]:
    """`work` on all the records, or on ever smaller halves. An error would tell that a record is there."""
    if not len(positions):
        return
    try:
        result = work(positions)
    except Exception as error:
        if len(positions) == 1:
            # By its kind alone, since the text may quote the record.
            logging.getLogger(__name__).warning("A record was left out: %s.", type(error).__name__)
            return
    else:
        yield result
        return
    for half in np.array_split(positions, 2):
        yield from without_failures(work, half)
