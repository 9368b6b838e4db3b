"""The sum of a batch's gradients, each example's clipped on its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

# Takes the model, inputs, labels, each example's weight and the clipping norm.
ClippedSum = Callable[[nn.Module, torch.Tensor, torch.Tensor, torch.Tensor, float], list[torch.Tensor]]
MAX_GRADIENT_BYTES = 1 << 27


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def examples_at_once(model: nn.Module) -> int:
    """Every layer but a dense one keeps a gradient for each example."""
    layers = [layer for layer in model.modules() if type(layer) is not nn.Linear]
    kept = sum(each.nbytes for layer in layers for each in layer.parameters(False) if each.requires_grad)
    return max(MAX_GRADIENT_BYTES // max(kept, 1), 1)


def one_by_one(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, bound: float
) -> list[torch.Tensor]:
    """Slow, but right for any model: no example meets another."""
    parameters = trainable(model)
    sums = [torch.zeros_like(parameter) for parameter in parameters]
    for k in range(len(labels)):
        loss = cross_entropy(model(inputs[k : k + 1].clone()), labels[k : k + 1])
        gradients = [
            each.to_dense() for each in torch.autograd.grad(loss, parameters, materialize_grads=True)
        ]
        norm = torch.stack([gradient.norm() for gradient in gradients]).norm()
        if norm.isfinite():
            factor = float(weights[k] * _clipping(norm, bound))
            for total, gradient in zip(sums, gradients, strict=True):
                total.add_(gradient, alpha=factor)
    return sums


def by_layer(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, bound: float
) -> list[torch.Tensor]:
    """The same from one backward pass, by Opacus's rule for each layer. `trial_step` says if a model suits.

    A dense layer needs only each example's norm, and then one product gives its clipped sum. Opacus's own
    wrappers keep every example's gradient or take a second pass, and fail on in-place operations.
    """
    from fairfl_flower.privacy.opacus_rules import GRADIENTS, NORMS

    dense, norms = [], []
    gradients: dict[torch.Tensor, torch.Tensor] = {}
    for layer, taken, backprop in _layer_passes(model, inputs, labels):
        if type(layer) is nn.Linear and taken.ndim == 2:
            dense.append((layer, taken, backprop))
            norms += NORMS[nn.Linear](layer, [taken], backprop).values()
        else:
            # Opacus's rule for convolutions silently misreads channels-last strides, which `contiguous`
            # leaves on a 1x1 map.
            taken = taken.flatten().view(taken.shape)
            gradients |= GRADIENTS[type(layer)](layer, [taken], backprop)
    norms += [gradient.flatten(1).norm(dim=1) for gradient in gradients.values()]
    norm = torch.stack(norms).norm(dim=0)
    if not (finite := norm.isfinite()).all():
        # One record must not turn the whole update into NaN.
        return one_by_one(model, inputs[finite], labels[finite], weights[finite], bound)
    factors = weights * _clipping(norm, bound)
    sums = {parameter: torch.tensordot(factors, gradient, 1) for parameter, gradient in gradients.items()}
    for layer, taken, backprop in dense:
        clipped = backprop * factors[:, None]
        sums |= {layer.weight: clipped.T @ taken, layer.bias: clipped.sum(dim=0)}
    return [sums[parameter] for parameter in trainable(model)]


def _layer_passes(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor
) -> list[tuple[Any, torch.Tensor, torch.Tensor]]:
    """Each trainable layer, what it took in, and the gradient of the summed loss at its output."""
    calls = []

    def note(layer: nn.Module, taken: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        calls.append((layer, taken[0].detach(), output))
        # The model may go on to change it in place.
        return output.clone()

    layers = [layer for layer in model.modules() if any(p.requires_grad for p in layer.parameters(False))]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    try:
        loss = cross_entropy(model(inputs.clone()), labels, reduction="sum")
    finally:
        for hook in hooks:
            hook.remove()
    backprops = torch.autograd.grad(loss, [output for _, _, output in calls])
    return [(layer, taken, backprop) for (layer, taken, _), backprop in zip(calls, backprops, strict=True)]


def _clipping(norm: torch.Tensor, bound: float) -> torch.Tensor:
    return (bound / (norm + 1e-6)).clamp(max=1)
