"""What all sites agree on before round 1: classes, groups, and the form of an input."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict

from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.errors import UserError


class Description(BaseModel):
    """What a site tells the server about its data."""

    examples: int
    shares_test_set: bool
    classes: tuple[str, ...]
    shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    # Each class crossed with each stratum: group = class * len(strata) + stratum.
    groups: tuple[str, ...]
    # The combinations of the `dataset.groups` attributes; without any, one that has no name.
    strata: tuple[str, ...] = ("",)
    # Of one model input.
    shape: tuple[int, ...]
    # For each channel. A model sees (input - mean) / std.
    mean: tuple[float, ...]
    std: tuple[float, ...]


def describe(data: SiteData) -> Description:
    source = data.source
    return Description(
        examples=len(data.rows["train"]),
        shares_test_set=data.shares_test_set,
        classes=source.classes,
        shape=source.inputs.shape[1:],
        mean=source.mean,
        std=source.std,
    )


def agree(descriptions: Mapping[str, Description]) -> Schema:
    first_site, first = next(iter(descriptions.items()))
    for site, description in descriptions.items():
        if description.shape != first.shape:
            raise UserError(
                f"Inputs have shape {first.shape} at {first_site}, but {description.shape} at {site}."
            )
    classes = tuple(dict.fromkeys(name for site in descriptions.values() for name in site.classes))
    return Schema(classes=classes, groups=classes, shape=first.shape, mean=first.mean, std=first.std)
