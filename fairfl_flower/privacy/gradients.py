"""The sum of a batch's gradients, each example's clipped on its own.

Examples are kept apart as `apart` describes. Norms, factors and sums are float64, in which no product of
float32 numbers under- or overflows. An example whose gradient is not finite adds nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import nn
from torch.linalg import vector_norm

from fairfl_flower.privacy.apart import alone, passes
from fairfl_flower.tasks.classification import Classification

# A task's: from outputs and targets to each example's loss.
Losses = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
# Takes the model, inputs, targets, each example's weight, the clipping norm and the losses. Gives float64.
ClippedSum = Callable[
    [nn.Module, torch.Tensor, torch.Tensor, torch.Tensor, float, Losses], list[torch.Tensor]
]
BLOCK = 1 << 17


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def one_by_one(
    model: nn.Module,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    weights: torch.Tensor,
    bound: float,
    losses: Losses = Classification.losses,
) -> list[torch.Tensor]:
    """Slow, but right for any model."""
    parameters = trainable(model)
    sums = [torch.zeros_like(parameter, dtype=torch.float64) for parameter in parameters]
    for k in range(len(labels)):
        loss = losses(alone(model, inputs[k])[None], labels[k : k + 1]).sum()
        gradients = [
            each.to_dense() for each in torch.autograd.grad(loss, parameters, materialize_grads=True)
        ]
        norm = vector_norm(torch.stack([vector_norm(each, dtype=torch.float64) for each in gradients]))
        if factor := float(_factors(norm, weights[k], bound)):
            for total, gradient in zip(sums, gradients, strict=True):
                total.add_(gradient, alpha=factor)
    return sums


@dataclass(frozen=True)
class ByLayer:
    """The same, for `slots` examples in each backward pass. `trial_step` says if a model suits."""

    slots: int

    def __call__(
        self,
        model: nn.Module,
        inputs: torch.Tensor,
        labels: torch.Tensor,
        weights: torch.Tensor,
        bound: float,
        losses: Losses = Classification.losses,
    ) -> list[torch.Tensor]:
        sums: dict[torch.Tensor, torch.Tensor]
        sums = {each: each.new_zeros(each.shape, dtype=torch.float64) for each in trainable(model)}
        for rows, own in passes(len(labels), self.slots):
            parts = [part.first(own) for part in example_gradients(model, inputs[rows], labels[rows], losses)]
            norms = vector_norm(torch.stack([part.norms() for part in parts]), dim=0)
            if not norms.isfinite().all():
                parts = [part.finite() for part in parts]
            factors = _factors(norms, weights[rows[:own]], bound)
            for part in parts:
                part.add_to(sums[part.parameter], factors)
        return list(sums.values())


class ExampleGradients(NamedTuple):
    """Of one parameter. Example k's is the outer product of `left[k]` and `right[k]`.

    That spares a dense layer a matrix for each example. For other layers `left` is 1.
    """

    parameter: torch.Tensor
    left: torch.Tensor
    right: torch.Tensor

    def first(self, count: int) -> Self:
        return self._replace(left=self.left[:count].double(), right=self.right[:count])

    def finite(self) -> Self:
        return self._replace(left=self.left.nan_to_num(0, 0, 0), right=self.right.nan_to_num(0, 0, 0))

    def norms(self) -> torch.Tensor:
        blocks = [vector_norm(block.double(), dim=1) for block in self._blocks(self.right)]
        return vector_norm(self.left, dim=1) * vector_norm(torch.stack(blocks), dim=0)

    def add_to(self, total: torch.Tensor, factors: torch.Tensor) -> None:
        scaled = (self.left * factors[:, None]).T
        for into, block in zip(
            self._blocks(total.view(len(scaled), -1)), self._blocks(self.right), strict=True
        ):
            into.addmm_(scaled, block.double())

    def _blocks(self, matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """So few columns that their float64 copy stays in the processor's cache."""
        return matrix.split(max(BLOCK // len(self.right), 1), dim=1)


def example_gradients(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, losses: Losses
) -> list[ExampleGradients]:
    """By Opacus's rule for each layer. Its own wrappers let examples meet, and take norms in float32."""
    from fairfl_flower.privacy.opacus_rules import RULES

    parts, ones = [], torch.ones(len(labels), 1, device=inputs.device)
    for layer, taken, backprop in _layer_passes(model, inputs, labels, losses):
        if type(layer) is nn.Linear and taken.ndim == 2:
            found = [(layer.weight, backprop, taken), (layer.bias, ones, backprop)]
        else:
            # The rule for convolutions silently misreads channels-last strides, which `contiguous` leaves
            # on a 1x1 map.
            gradients = RULES[type(layer)](layer, [taken.flatten().view(taken.shape)], backprop)
            found = [(key, ones, each.reshape(len(labels), key.numel())) for key, each in gradients.items()]
        parts += [ExampleGradients(*each) for each in found if each[0] is not None and each[0].requires_grad]
    if len({part.parameter for part in parts}) < len(parts):
        raise ValueError("a parameter is used twice, so its gradient is longer than its parts suggest")
    if any(part.right.dtype != torch.float32 for part in parts):
        raise ValueError("float64 holds every product only of float32 numbers")
    return parts


def _layer_passes(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, losses: Losses
) -> list[tuple[Any, torch.Tensor, torch.Tensor]]:
    """Each trainable layer, what it took in, and the gradient of each example's loss at its output."""
    layers = [layer for layer in model.modules() if any(p.requires_grad for p in layer.parameters(False))]
    called = []

    def forward(example: torch.Tensor, zero: torch.Tensor) -> tuple[torch.Tensor, list, list]:
        taken, probes = [], []

        def note(layer: nn.Module, given: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
            called.append(layer)
            taken.append(given[0].detach())
            # Its gradient is the output's, even if the model goes on to change that in place.
            probes.append(zero.expand(output.shape))
            return output + probes[-1]

        hooks = [layer.register_forward_hook(note) for layer in layers]
        try:
            return alone(model, example), taken, probes
        finally:
            for hook in hooks:
                hook.remove()

    zeros = torch.zeros(len(labels), device=inputs.device, requires_grad=True)
    logits, taken, probes = torch.vmap(forward, randomness="different")(inputs, zeros)
    backprops = torch.autograd.grad(losses(logits, labels).sum(), probes)
    calls = zip(called, taken, backprops, strict=True)
    return [(layer, given.squeeze(1), backprop.squeeze(1)) for layer, given, backprop in calls]


def _factors(norms: torch.Tensor, weights: torch.Tensor, bound: float) -> torch.Tensor:
    return torch.where(norms.isfinite(), weights.double() * (bound / norms).clamp(max=1), 0)
