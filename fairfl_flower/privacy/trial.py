"""A trial step on random inputs, which tells whether and how a model can be trained privately."""

import copy

import torch
from torch import nn

from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.gradients import ClippedSum, by_layer, one_by_one, trainable

EXAMPLES, TOLERANCE = 3, 2e-3


def trial_step(model: nn.Module, name: str, shape: tuple[int, ...], classes: int) -> ClippedSum:
    """The fast way to clip if it gives what the plain way gives, and otherwise the plain way."""
    model = copy.deepcopy(model).cpu()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for parameter in trainable(model):
            # A layer that starts at zero would hide what those before it do.
            parameter.data.add_(torch.randn_like(parameter), alpha=0.01)
        inputs, labels = torch.randn(EXAMPLES, *shape), torch.arange(EXAMPLES) % classes
        # So small a bound that every example is clipped, and a wrong norm shows.
        step = (model, inputs, labels, torch.ones(EXAMPLES), 1e-4)
        before = copy.deepcopy(model.state_dict())
        try:
            mixes = _mixes_examples(model.eval(), inputs)
            one_by_one(model.train(), *step[1:])
            plain = one_by_one(_without_dropout(model), *step[1:])
        except Exception as error:
            raise Refusal(
                f"model.name: '{name}' cannot take a training step on one example, which privacy.epsilon "
                f"needs ({type(error).__name__}: {error})."
            ) from error
        if changed := [key for key, now in model.state_dict().items() if not now.equal(before[key])]:
            raise Refusal(
                f"model.name: '{name}' stores what it sees in '{changed[0]}', which no noise would cover. "
                "Use a layer without running statistics, such as GroupNorm or LayerNorm."
            )
        if mixes:
            raise Refusal(
                f"model.name: in '{name}', one example's output depends on the others in its batch, or on "
                "chance, so privacy.epsilon cannot bound a record's effect. Take nothing over the batch."
            )
        try:
            return by_layer if _alike(by_layer(*step), plain) else one_by_one
        except Exception:
            # A layer for which Opacus has no rule, or one that is called in another way.
            return one_by_one


def _without_dropout(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, nn.modules.dropout._DropoutNd):
            layer.eval()
    return model


@torch.no_grad()
def _mixes_examples(model: nn.Module, inputs: torch.Tensor) -> bool:
    """Whether an output moves when the others of its batch are replaced, or taken away."""
    first, others = model(inputs.clone())[:1], torch.cat([inputs[:1], 3 * inputs[1:] + 1])
    return not all(_alike([model(batch)[:1]], [first]) for batch in (others, inputs[:1].clone()))


def _alike(found: list[torch.Tensor], expected: list[torch.Tensor]) -> bool:
    error = torch.stack([(one - other).norm() for one, other in zip(found, expected, strict=True)]).norm()
    return bool(error <= TOLERANCE * torch.stack([each.norm() for each in expected]).norm())
