"""Trials on random inputs, which tell whether and how a model can be run privately.

They need weights of the site's own making: crafted ones could hide what a trial looks for.
"""

import copy
import math
import warnings

import numpy as np
import torch
from torch import nn

from fairfl_flower.privacy.apart import outputs
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.gradients import (
    ByLayer,
    ClippedSum,
    Losses,
    example_gradients,
    one_by_one,
    trainable,
)
from fairfl_flower.tasks.task import Task

EXAMPLES, TOLERANCE = 3, 2e-3
# Of one pass.
MAX_GRADIENT_BYTES, MAX_SLOTS, EVALUATION_VALUES = 1 << 27, 1024, 1 << 17
# Kernels round a remainder of rows in another way than they round whole vectors.
VECTOR = 16


def trial_step(
    model: nn.Module, name: str, shape: tuple[int, ...], task: Task, batch_size: float = EXAMPLES
) -> ClippedSum:
    """The fast way to clip if it gives what the plain way gives, and otherwise the plain way."""
    model, inputs = _trial_case(model, shape)
    targets = task.blank_targets(np.arange(EXAMPLES) % len(task.outcomes), shape)
    labels, losses = torch.from_numpy(targets).to(inputs.device), task.losses
    # So small a bound that every example is clipped, and a wrong norm shows.
    step = (model, inputs, labels, torch.ones(EXAMPLES, device=inputs.device), 1e-4, losses)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        before = copy.deepcopy(model.state_dict())
        try:
            mixes = _mixes_examples(model.eval(), inputs)
            one_by_one(model.train(), *step[1:])
            model(inputs[:1].clone())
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
            with warnings.catch_warnings(action="ignore"):
                fast = ByLayer(_slots(model.train(), inputs, labels, losses, batch_size))
                suits = _alike(fast(_without_dropout(model), *step[1:]), plain)
                return (
                    fast if suits and _slots_agree(model, inputs, labels, losses, fast.slots) else one_by_one
                )
        except Exception:
            # A layer without a rule, one that is called in another way, or code that `vmap` cannot follow.
            return one_by_one


def evaluation_slots(model: nn.Module, shape: tuple[int, ...]) -> int:
    """How many examples one pass can take, with each output the same to the last bit in every slot."""
    model, inputs = _trial_case(model, shape)
    slots = VECTOR * min(max(EVALUATION_VALUES // (VECTOR * math.prod(shape)), 1), 16)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = (outputs(model.eval(), example.expand(slots, *shape), slots) for example in inputs)
            return slots if all((each == each[0]).all() for each in found) else 1
    except Exception:
        return 1


def _trial_case(model: nn.Module, shape: tuple[int, ...]) -> tuple[nn.Module, torch.Tensor]:
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(0)
    device = next(model.parameters(), torch.empty(0)).device
    for parameter in trainable(model):
        # A layer that starts at zero would hide what those before it do.
        parameter.data.add_(torch.randn(parameter.shape, generator=generator).to(device), alpha=0.01)
    return model, torch.randn(EXAMPLES, *shape, generator=generator).to(device)


def _slots(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, losses: Losses, batch_size: float
) -> int:
    """Enough to take nearly every Poisson sample in as few passes as memory allows."""
    kept = sum(
        part.left.nbytes + part.right.nbytes
        for part in example_gradients(model, inputs[:1], labels[:1], losses)
    )
    most, usual = min(max(MAX_GRADIENT_BYTES // kept, 1), MAX_SLOTS), batch_size + 2 * math.sqrt(batch_size)
    if most < VECTOR:
        return most
    return VECTOR * math.ceil(usual / math.ceil(usual / most) / VECTOR)


def _slots_agree(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, losses: Losses, slots: int
) -> bool:
    """Whether an example's gradient is the same, to the last bit, in every slot of a pass."""
    return all(
        (values == values[0]).all()
        for rows in torch.arange(len(labels))[:, None].expand(-1, slots)
        for part in example_gradients(model, inputs[rows], labels[rows], losses)
        for values in (part.left, part.right)
    )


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
