"""A model's outputs under `privacy.epsilon`, where no record may change another's."""

import secrets
from typing import TYPE_CHECKING

import numpy as np
import torch

from fairfl_flower.clients.private_training import batch_of, with_own_weights
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.privacy.apart import outputs, shuffled, without_failures
from fairfl_flower.privacy.trial import evaluation_slots
from fairfl_flower.tasks import task_of

if TYPE_CHECKING:
    from fairfl_flower.clients.local import Local


def predict_apart(local: "Local", examples: Examples) -> torch.Tensor:
    """Logits in the examples' order, and NaN for one on which the model fails."""
    schema, model = examples.schema, local.model.eval()
    slots = evaluation_slots(with_own_weights(local, schema), schema.shape)
    # A sensor's noise goes by place in the pass, so a known seed would tie one record to the others.
    sensor = torch.Generator(local.device).manual_seed(secrets.randbits(63))
    shape = task_of(schema).output_shape(schema.shape)
    logits = torch.full((len(examples), *shape), torch.nan)

    def predict(chosen: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        found = outputs(model, batch_of(examples, chosen, sensor).inputs, slots)
        return chosen, found.to(logits).view(len(chosen), *shape)

    order = shuffled(np.arange(len(examples)))
    for first in range(0, len(order), slots):
        for chosen, found in without_failures(predict, order[first : first + slots]):
            logits[chosen] = found
    return logits
