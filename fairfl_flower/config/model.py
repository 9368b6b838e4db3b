"""`model`: the network."""

from pathlib import Path
from typing import Literal

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Name, Section


class ModelSettings(Section):
    name: Name = "lenet5"
    """A built-in network, `timm/<name>` or `my.module:build`. The default follows the data: `mlp` for tables,
    `resnet18-1d` for signals, `unet` for masks, and otherwise `lenet5`."""
    pretrained: bool = False
    """The server downloads timm's weights from the Hugging Face Hub, which needs the `pretrained` extra. It
    works for `resnet18`, `resnet34` (ImageNet, `a1_in1k`) and `timm/<name>`, as in
    `timm/resnet50.a1_in1k`."""
    weights: Path | None = None
    """A local file of starting weights: safetensors, or a PyTorch state dict (not a pickled model)."""
    continue_from: Path | None = if_given(None)
    """A finished run's folder. The run starts from its model, with columns, categories and classes matched by
    name, keeps each patient in their earlier split, and ends by testing the old model against the new.
    `name`, `pretrained` and `batch_norm` default to that run's; `weights` and `scaling` do not apply."""
    scaling: Literal["auto", "data", "published"] = "auto"
    """The mean and deviation that standardise images: the `data`'s own, or the architecture's `published`
    ones. `auto` takes the published ones for `pretrained` and for a ResNet or timm file with the published
    head or none, a run's own for a model that lies in its run folder, and otherwise the data's."""
    freeze: bool = False
    """Trains only the head, or for masks the decoder. Frozen BatchNorm statistics stay as they were
    loaded."""
    batch_norm: Literal["keep", "group", "frozen"] = "keep"
    """BatchNorm layers are kept, replaced by GroupNorm, or frozen with their statistics. `privacy.epsilon`
    turns `keep` into `frozen` for a model that has starting weights or is frozen, and otherwise into
    `group`."""
    decoder: Literal["full", "light"] = if_given("full")
    """For masks on a ResNet or timm encoder. `light` is narrower and leaves out the finest of four or more
    feature maps, so it trains faster and draws smoother outlines."""
