"""`clients`: the simulated sites, their devices and their behaviour."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section, Share

MAX_SITES = 10_000


class Partition(Section):
    kind: Literal["iid", "alpha", "dirichlet"] = "iid"
    # iid: each site's relative size.
    sizes: list[PositiveFloat] | None = None
    # alpha: the share of a class that goes to its owners. dirichlet: the concentration.
    alpha: float | None = Field(default=None, ge=0)
    classes_per_site: int = Field(default=1, ge=1)
    min_size: int = Field(default=10, ge=2)

    @model_validator(mode="after")
    def _keys_suit_kind(self) -> Self:
        if self.kind == "iid" and self.alpha is not None:
            raise ValueError("alpha needs kind: alpha or kind: dirichlet")
        if self.kind != "iid" and self.sizes:
            raise ValueError("sizes needs kind: iid")
        if self.kind != "alpha" and self.classes_per_site != 1:
            raise ValueError("classes_per_site needs kind: alpha")
        if self.kind == "alpha" and (self.alpha is None or self.alpha > 1):
            raise ValueError("kind: alpha needs an alpha from 0 to 1")
        if self.kind == "dirichlet" and not self.alpha:
            raise ValueError("kind: dirichlet needs an alpha above 0")
        return self


class Sensor(Section):
    """How a site's images are degraded, in this order. The defaults change nothing."""

    blur: float = Field(default=0, ge=0, le=100)
    resolution: Share = 1
    brightness: float = Field(default=1, gt=0)
    noise_std: float = Field(default=0, ge=0)
    jpeg_quality: int | None = Field(default=None, ge=1, le=100)


class Device(Sensor):
    speed: PositiveFloat = 1
    megabytes_per_second: PositiveFloat = 10
    availability: float = Field(default=1, ge=0, le=1)

    @property
    def sensor(self) -> Sensor:
        return Sensor(**{key: getattr(self, key) for key in Sensor.model_fields})


class Adversary(Section):
    kind: Literal["label-flip", "sign-randomise", "sign-flip", "rescale", "invert", "free-rider"]
    # label-flip: class names.
    from_class: str = "1"
    to_class: str = "7"


class ClientsSettings(Section):
    count: int = Field(default=5, ge=1, le=MAX_SITES)
    partition: Partition = Partition()
    devices: dict[str, Device] = Field(default_factory=dict)
    adversaries: dict[str, Adversary] = Field(default_factory=dict)
    # That some sites share no class with the others is meant, and no mistake in writing the labels.
    disjoint_labels: bool = if_given(False)

    def device(self, site: str) -> Device:
        return self.devices.get(site, Device())
