"""A fitted `decision`. Sites, `predict` and an exported model all apply it through this one class."""

import math
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from torch import Tensor


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # The class's place among the model's outputs.
    positive: int = Field(ge=0)
    # Calibration takes that class's log-odds z to slope * z + intercept.
    slope: float = Field(default=1, gt=0)
    intercept: float = 0
    # A higher calibrated probability is called positive. Without one, the model's own prediction stands.
    threshold: float | None = Field(default=None, gt=0, lt=1)
    # For a model of findings, in place of the above: each one's rule, for the logits 0 and its own.
    findings: tuple["Rule", ...] = Field(default=(), exclude_if=lambda rules: not rules)

    def log_odds(self, logits: "Tensor") -> "Tensor":
        """Of the positive class, calibrated."""
        return (
            self.slope * (logits[:, self.positive] - self._others(logits).logsumexp(dim=1)) + self.intercept
        )

    def calibrated(self, logits: "Tensor") -> "Tensor":
        """Logits whose softmax is calibrated. The other classes share the rest as they did before."""
        if self.findings:
            return logits * logits.new_tensor([each.slope for each in self.findings]) + logits.new_tensor(
                [each.intercept for each in self.findings]
            )
        return self._with_positive(self._others(logits).log_softmax(dim=1), self.log_odds(logits))

    def deciding(self, logits: "Tensor") -> "Tensor":
        """Logits whose largest is the prediction: the positive class, or else the likeliest other.

        Of findings, those above 0 are called.
        """
        if self.findings:
            return self.calibrated(logits) - logits.new_tensor([each._cut for each in self.findings])
        if self.threshold is None:
            return logits
        others, cut = self._others(logits), self._cut
        return self._with_positive(others - others.amax(dim=1, keepdim=True), self.log_odds(logits) - cut)

    def predicted(self, logits: "Tensor") -> "Tensor":
        return self.deciding(logits) > 0 if self.findings else self.deciding(logits).argmax(dim=1)

    @property
    def _cut(self) -> float:
        """In calibrated log-odds. Without a threshold, it is where the model's own are 0."""
        return self.intercept if self.threshold is None else math.log(self.threshold / (1 - self.threshold))

    def _others(self, logits: "Tensor") -> "Tensor":
        import torch

        return torch.cat([logits[:, : self.positive], logits[:, self.positive + 1 :]], dim=1)

    def _with_positive(self, others: "Tensor", own: "Tensor") -> "Tensor":
        import torch

        return torch.cat([others[:, : self.positive], own[:, None], others[:, self.positive :]], dim=1)
