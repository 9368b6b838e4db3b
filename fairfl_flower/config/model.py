"""`model`: the network."""

from pathlib import Path

from fairfl_flower.config.section import Name, Section


class ModelSettings(Section):
    name: Name = "lenet5"
    # A local file of pretrained weights.
    weights: Path | None = None
