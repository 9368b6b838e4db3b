"""`model`: the network."""

from pathlib import Path
from typing import Literal

from fairfl_flower.config.section import Name, Section


class ModelSettings(Section):
    name: Name = "lenet5"
    # Start from timm's published weights, downloaded from the Hugging Face Hub.
    pretrained: bool = False
    # Or from a local file: safetensors, or a PyTorch state dict.
    weights: Path | None = None
    # How images are standardised: as the starting weights expect if that is known, by the data's own mean
    # and deviation, or by the architecture's published ones.
    scaling: Literal["auto", "data", "published"] = "auto"
    # Train the head alone.
    freeze: bool = False
    # BatchNorm layers stay as they are, give way to GroupNorm, or are frozen with their statistics.
    batch_norm: Literal["keep", "group", "frozen"] = "keep"
