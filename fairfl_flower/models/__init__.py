"""The networks, and their weights as named arrays."""

import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.randomness import keyed_seed
from fairfl_flower.trees import Weights

# A builder takes one example's shape and the number of classes, and returns a module that gives logits.
BUILT_IN = {
    "mlp": "fairfl_flower.models.small:mlp",
    "lenet5": "fairfl_flower.models.small:lenet5",
    "cnn": "fairfl_flower.models.small:cnn",
}


def build_model(settings: ModelSettings, shape: tuple[int, ...], classes: int, seed: int) -> nn.Module:
    """The starting model, which depends on the seed alone."""
    build = plugins.resolve("model.name", settings.name, BUILT_IN)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed_seed(seed, "model"))
        model = build(shape, classes)
    if not isinstance(model, nn.Module):
        raise UserError(f"model.name: '{settings.name}' returned {type(model).__name__}, not a torch module.")
    return model


def get_weights(model: nn.Module) -> Weights:
    """Copies of all parameters and buffers."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def trainable_names(model: nn.Module) -> tuple[str, ...]:
    parameters = model.named_parameters(remove_duplicate=False)
    return tuple(name for name, parameter in parameters if parameter.requires_grad)
