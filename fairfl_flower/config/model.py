"""`model`: the network."""

from fairfl_flower.config.section import Name, Section


class ModelSettings(Section):
    name: Name = "lenet5"
