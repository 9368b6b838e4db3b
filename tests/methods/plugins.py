"""What these tests load as `my.module:name`."""

from torch import nn

from fairfl_flower.strategies.afl import AFL


def batch_norm(shape, classes):
    """Also with a frozen layer, a shared one and a parameter without dimensions."""
    shared = nn.Linear(32, 32)
    model = nn.Sequential(
        nn.Conv2d(shape[0], 8, 4, stride=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(72, 32),
        nn.Dropout(0.1),
        shared,
        shared,
        nn.Linear(32, classes),
    )
    model[0].bias.requires_grad_(False)
    model.scale = nn.Parameter(shared.bias.new_ones(()))
    model.register_forward_hook(lambda module, inputs, logits: module.scale * logits)
    return model


def normalised(shape, classes):
    """For a table."""
    return nn.Sequential(nn.BatchNorm1d(shape[0]), nn.Linear(shape[0], classes))


class AFLFromSizes(AFL):
    def setup(self):
        super().setup()
        sizes = self.federation.sizes
        self.mixture = {site: size / sum(sizes.values()) for site, size in sizes.items()}
