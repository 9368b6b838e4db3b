"""Stand-ins for BatchNorm, which mixes a batch's examples and stores their statistics."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fairfl_flower.models.transfer import use_stored_statistics

# A group of one channel would lose all of a 1x1 feature map.
MIN_CHANNELS_IN_GROUP = 4


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def to_group_norm(model: nn.Module) -> None:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, _BatchNorm):
            channels = layer.num_features
            fitting = (
                n for n in (32, 16, 8, 4, 2) if channels % n == 0 and channels >= n * MIN_CHANNELS_IN_GROUP
            )
            norm = nn.GroupNorm(next(fitting, 1), channels, layer.eps, layer.affine)
            if layer.affine:
                norm.weight, norm.bias = layer.weight, layer.bias
            # timm's layers hold the activation that follows them.
            after = list(layer.children())
            model.set_submodule(name, nn.Sequential(norm, *after) if after else norm)


def freeze_batch_norm(model: nn.Module) -> None:
    for layer in batch_norms(model):
        layer.requires_grad_(False).register_forward_pre_hook(use_stored_statistics)
