"""FedNTD: a site keeps the global model's view of the classes that an example does not belong to.

Lee et al. 2022, "Preservation of the Global Knowledge by Not-True Distillation in Federated Learning".

The received model is the teacher. With the true class's logit deleted and the rest divided by tau, P is the
teacher's softmax and Q the student's. A site minimises cross-entropy + beta * tau^2 * KL(P || Q), and the
server averages as FedAvg does.

Our teacher runs in evaluation mode.
"""

import copy
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch.nn.functional import kl_div

from fairfl_flower.federation import Batch, GroupCounts, Local, Method, Round


class FedNTDSite(Local):
    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        return "private training minimises a weighted cross-entropy, which distillation is not"

    def start(self, validation: GroupCounts) -> None:
        self.teacher = copy.deepcopy(self.model).eval().requires_grad_(False)

    def loss(self, batch: Batch) -> torch.Tensor:
        logits = self.model(batch.inputs)
        student = self.not_true(logits, batch.labels)
        teacher = self.not_true(self.teacher(batch.inputs), batch.labels)
        divergence = kl_div(student, teacher, reduction="batchmean", log_target=True)
        loss = self.task.losses(logits, batch.labels).mean()
        return loss + self.settings.beta * self.settings.tau**2 * divergence

    def not_true(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Log-probabilities over the other classes."""
        places = torch.arange(logits.shape[1] - 1, device=logits.device)
        others = places + (places >= labels[:, None])
        return (logits.gather(1, others) / self.settings.tau).log_softmax(dim=1)


class FedNTD(Method):
    class Settings(Method.Settings):
        beta: NonNegativeFloat = 1
        """The weight of the distillation term. 0 is FedAvg, and with two classes there is nothing to
        distil."""
        tau: PositiveFloat = 1
        """The softmax temperature."""

    local = FedNTDSite
    needs_only_sums = True
    needs_one_class = True

    def prepare(self, round: Round) -> None:
        if len(self.federation.schema.classes) == 2:
            round.event(None, "note", "with two classes there is nothing to distil, so this run is FedAvg")
