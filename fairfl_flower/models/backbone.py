"""A network cut before its head, where all that comes before is frozen."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from xxhash import xxh3_128

from fairfl_flower.models.transfer import head_names

# What a head takes: one tensor, or a decoder's feature maps.
Features = torch.Tensor | list[torch.Tensor]


class Trial(NamedTuple):
    """What made-up inputs show of a backbone whose features depend on nothing but the example."""

    # Of its weights and of what it computes with them, and so of its code and this machine's kernels.
    identity: str
    # Not with dropout.
    holds_in_training: bool
    # Of one example.
    like: Features
    width: int


class _Reached(Exception):
    pass


@dataclass(frozen=True)
class Backbone:
    model: nn.Module

    @property
    def head(self) -> nn.Module:
        return self.model.get_submodule(head_names(self.model)[0])

    def layers(self) -> list[nn.Module]:
        own = {self.model, *self.head.modules()}
        return [each for each in self.model.modules() if each not in own]

    def tensors(self) -> list[torch.Tensor]:
        own = {id(each) for each in (*self.head.parameters(), *self.head.buffers())}
        return [each for each in (*self.model.parameters(), *self.model.buffers()) if id(each) not in own]

    def weights_digest(self) -> str:
        digest = xxh3_128()
        for tensor in self.tensors():
            digest.update(np.ravel(tensor.detach().cpu().numpy(), order="K").data)
        return digest.hexdigest()

    def features(self, inputs: torch.Tensor) -> Features:
        taken: list[Any] = []

        def stop(_: nn.Module, given: tuple[Any, ...]) -> None:
            taken.extend(given)
            raise _Reached

        # A quarter faster. Only of timm's networks is it known that they take any layout.
        if inputs.ndim == 4 and type(getattr(self.model, "encoder", self.model)).__module__.startswith(
            "timm."
        ):
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with self.head.register_forward_pre_hook(stop, prepend=True), suppress(_Reached), torch.no_grad():
            type(self.model).forward(self.model, inputs)
        return taken[0]

    def trial(self, shape: tuple[int, ...], device: torch.device, weights: str) -> Trial | None:
        """None if the network cannot be cut, or if an example's features may depend on the others."""
        if len(head_names(self.model)) > 1 or not self.tensors():
            return None
        inputs = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)).to(device)
        modes = {each: each.training for each in self.model.modules()}
        buffers = [(each, each.clone()) for each in self.model.buffers()]
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.no_grad():
                self.model.eval()
                if not (
                    self._ends_in_head(inputs[:2])
                    and self._repeats(like := self.features(inputs[:2]), inputs)
                ):
                    return None
                self.model.train()
                in_training = self._repeats(like, inputs)
            if not all(torch.equal(*pair) for pair in buffers):
                return None
        finally:
            for buffer, before in buffers:
                buffer.data.copy_(before)
            for module, mode in modes.items():
                module.training = mode
        rows = as_rows(like).cpu().numpy()
        identity = xxh3_128(weights.encode() + rows.tobytes()).hexdigest()
        return Trial(identity, in_training, like, rows.shape[1])

    def _ends_in_head(self, inputs: torch.Tensor) -> bool:
        """Whether the head is called once, on features alone, and nothing unknown comes after it."""
        calls: list[tuple[Any, ...]] = []
        with self.head.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True):
            outputs = type(self.model).forward(self.model, inputs)
        match calls:
            case [((list(),), named, _)] if not named:
                return hasattr(self.model, "from_maps")
            case [((torch.Tensor() as features,), named, last)] if not named and last is outputs:
                return features.dtype == torch.float32 and features.ndim > 1 and len(features) == len(inputs)
        return False

    def _repeats(self, like: Features, inputs: torch.Tensor) -> bool:
        """Whether the first example's features are the same beside another, and draw nothing at random."""
        before = torch.get_rng_state()
        again = as_rows(self.features(inputs[::2].contiguous()))
        return torch.equal(again[0], as_rows(like)[0]) and torch.equal(before, torch.get_rng_state())


def as_rows(features: Features) -> torch.Tensor:
    """A row for each example. A map goes channels last, as convolutions like it."""
    parts = features if isinstance(features, list) else [features]
    return torch.cat([each.movedim(1, -1).flatten(1) for each in parts], dim=1).float()


def from_rows(rows: torch.Tensor, like: Features) -> Features:
    parts = like if isinstance(like, list) else [like]
    found = [
        values.reshape(len(rows), *each.shape[2:], each.shape[1]).contiguous().movedim(-1, 1)
        for values, each in zip(rows.split([each[0].numel() for each in parts], dim=1), parts, strict=True)
    ]
    return found if isinstance(like, list) else found[0]
