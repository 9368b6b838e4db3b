"""FedRobust: each site trains on the worst affine shift of its inputs that a penalty allows.

Reisizadeh, Farnia, Pedarsani and Jadbabaie 2020, "Robust Federated Learning: The Case of Affine Distribution
Shifts".

1. A site keeps a matrix A = I and a vector d = 0 across rounds, and never sends them.
2. A batch's objective is f = loss(model(A x + d)) - penalty * (|A - I|^2 + |d|^2).
3. From one backward pass, the model descends f, and A and d ascend it.
4. The server averages the models, which are judged without any shift.

The paper's A is full, and it averages the sites equally. Ours is diagonal by default, and we weight by size.
The shift is learned without noise, so `privacy.epsilon` is refused. With `model.freeze`, every batch still
passes through the backbone, and back.
"""

import math
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from fairfl_flower.errors import UserError
from fairfl_flower.federation import Batch, GroupCounts, Local, Method, Tree

# A full matrix for so many inputs takes 64 MiB.
MOST_MIXED_INPUTS = 4096


class FedRobustSite(Local):
    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        return "the shift is learned from the records without noise, and it enters every example's gradient"

    def start(self, validation: GroupCounts) -> None:
        inputs = math.prod(self.train.schema.shape)
        shapes = {"a_less_i": (inputs,) * (2 if self.settings.matrix == "full" else 1), "d": (inputs,)}
        self.shift = {
            name: torch.tensor(
                self.memory.get(name, np.zeros(shape, np.float32)), device=self.device, requires_grad=True
            )
            for name, shape in shapes.items()
        }

    def alter_batch(self, batch: Batch) -> Batch:
        x, (a_less_i, d) = batch.inputs.flatten(1), self.shift.values()
        moved = x + (x @ a_less_i.T if a_less_i.ndim == 2 else x * a_less_i) + d
        return batch._replace(inputs=moved.view_as(batch.inputs))

    @torch.no_grad()
    def correct_gradients(self) -> None:
        for part in self.shift.values():
            if part.grad is not None:
                part += self.settings.shift_lr * (part.grad - 2 * self.settings.penalty * part)
                part.grad = None

    def finish(self) -> Tree:
        self.memory |= {name: part.detach().cpu().numpy() for name, part in self.shift.items()}
        return {}


class FedRobust(Method):
    """Each site trains on the worst affine shift of its inputs, such as a sensor's gain and offset."""

    class Settings(Method.Settings):
        penalty: PositiveFloat = 1
        """The cost of a shift's squared size, on scaled inputs. Lower allows larger shifts."""
        shift_lr: NonNegativeFloat = 0.1
        """The shift's step size, under 1 / `penalty`. 0 is FedAvg."""
        matrix: Literal["diagonal", "full"] = "diagonal"
        """`diagonal` scales each input apart. `full`, the paper's, mixes them, and takes 4,096 at most."""

        @model_validator(mode="after")
        def _shift_settles(self) -> Self:
            if self.shift_lr * self.penalty >= 1:
                raise ValueError(
                    f"shift_lr must be under 1 / penalty, here {1 / self.penalty:g}, or the shift diverges"
                )
            return self

    local = FedRobustSite
    needs_only_sums = True

    def setup(self) -> None:
        inputs = math.prod(self.federation.schema.shape)
        if self.settings.matrix == "full" and inputs > MOST_MIXED_INPUTS:
            raise UserError(
                f"strategy.matrix: full mixes {MOST_MIXED_INPUTS:,} inputs at most, and an example has "
                f"{inputs:,}. Use diagonal."
            )
