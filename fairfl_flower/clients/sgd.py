"""PyTorch's SGD without the import of its compiler, which costs each process over a second."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.optim.sgd import sgd


class SGD(torch.optim.SGD):
    """The same arithmetic. PyTorch's own methods import torch._dynamo when first called."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def _patch_step_function(self) -> None:
        """PyTorch would wrap every step for its hooks and profiler, which takes as long as a small step."""

    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        is_hooked = own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks
        (self.profile_hook_step(SGD._step) if is_hooked else SGD._step)(self, closure)

    @torch.no_grad()
    def _step(self, closure: Callable[[], float] | None) -> None:
        if closure is not None:
            raise ValueError("SGD.step takes no closure: call it with the gradients in place")
        for group in self.param_groups:
            moving = [parameter for parameter in group["params"] if parameter.grad is not None]
            momenta = [self.state[parameter].get("momentum_buffer") for parameter in moving]
            gradients = [parameter.grad for parameter in moving]
            keys = ("lr", "momentum", "weight_decay", "dampening", "nesterov", "maximize")
            sparse = any(gradient.is_sparse for gradient in gradients)
            together = bool(moving) and moving[0].is_cuda and not sparse
            sgd(moving, gradients, momenta, sparse, together, **{key: group[key] for key in keys})
            for parameter, momentum in zip(moving, momenta, strict=True):
                self.state[parameter]["momentum_buffer"] = momentum
