"""`clients`: the simulated sites, their devices and their behaviour."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section, Share

MAX_SITES = 10_000


class Partition(Section):
    kind: Literal["iid", "alpha", "dirichlet"] = "iid"
    """`iid` gives every site the same mix of classes. `alpha` makes each site the owner of some classes.
    `dirichlet` draws each site's share of each class."""
    sizes: list[PositiveFloat] | None = None
    """With `iid`, the sites' relative sizes, as in `[4, 2, 1]`."""
    alpha: float | None = Field(default=None, ge=0)
    """With `kind: alpha`, the share of a class that goes to its owners, so larger is more skewed. With
    `dirichlet`, the concentration, so smaller is more skewed."""
    classes_per_site: int = Field(default=1, ge=1)
    """With `kind: alpha`, how many classes each site owns."""
    min_size: int = Field(default=10, ge=2)
    """A partition that leaves a site fewer examples is refused."""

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
    """The standard deviation of a Gaussian blur, in pixels."""
    resolution: Share = 1
    """Shrinks each side of the image by this factor, then enlarges it again."""
    brightness: float = Field(default=1, gt=0)
    """Multiplies the pixels."""
    noise_std: float = Field(default=0, ge=0)
    """The standard deviation of Gaussian noise on pixels from 0 to 1, which are then clipped. Tables and
    signals get it on their scaled values, unclipped. Training noise is drawn afresh in each epoch."""
    jpeg_quality: int | None = Field(default=None, ge=1, le=100)
    """Compresses the image as a JPEG of this quality."""


class Device(Sensor):
    speed: PositiveFloat = 1
    """Relative computing speed. It sets the simulated seconds in `history.csv`; nothing waits for them.
    Methods that choose sites by speed use this, in a deployment too, and never a measured speed."""
    megabytes_per_second: PositiveFloat = 10
    """The simulated bandwidth, which also enters those seconds."""
    availability: float = Field(default=1, ge=0, le=1)
    """The chance that the site can train in a round."""

    @property
    def sensor(self) -> Sensor:
        return Sensor(**{key: getattr(self, key) for key in Sensor.model_fields})


class Adversary(Section):
    kind: Literal["label-flip", "sign-randomise", "sign-flip", "rescale", "invert", "free-rider"]
    """`label-flip` trains on wrong labels. `sign-flip` negates the site's update, and `sign-randomise` a
    random half of its entries. `rescale` multiplies each entry by a draw from (-100, 100). `invert` replaces
    a random half by their reciprocals. `free-rider` does not train, and sends draws from (-1, 1)."""
    from_class: str = "1"
    """With `label-flip`, the class that is relabelled."""
    to_class: str = "7"
    """With `label-flip`, the label that it gets."""


class ClientsSettings(Section):
    count: int = Field(default=5, ge=1, le=MAX_SITES)
    """The number of sites, named `site-0`, `site-1` and so on, unless the data names its own."""
    partition: Partition = Partition()
    """How one data set is divided among the sites."""
    devices: dict[str, Device] = Field(default_factory=dict)
    """Each listed site's simulated device. Its sensor acts on all three splits, in the order of the keys."""
    adversaries: dict[str, Adversary] = Field(default_factory=dict)
    """Sites that cheat, by name."""
    disjoint_labels: bool = if_given(False)
    """Allows sites that share no class with the others. Otherwise that is taken for a mistake in the
    labels."""

    def device(self, site: str) -> Device:
        return self.devices.get(site, Device())
