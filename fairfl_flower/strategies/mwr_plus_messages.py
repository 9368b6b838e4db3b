"""What the two halves of MWR+ say to each other."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from fairfl_flower.config.clients import Sensor
from fairfl_flower.protocol.payloads import GroupSizes, Numbers, Payload
from fairfl_flower.strategies import matching

Signature = Annotated[np.ndarray, Numbers(matching.SIGNATURE_LENGTH, least=0)]


class Profile(Payload):
    sizes: GroupSizes
    signature: Signature | None


class Targets(Payload):
    signatures: list[Signature] = Field(max_length=matching.MAX_KINDS)


class Imitations(Payload):
    sensors: list[Sensor | None]

    @field_validator("sensors")
    @classmethod
    def _one_for_each_target(cls, sensors: list, info: ValidationInfo) -> list:
        if len(sensors) != (info.context or {})["lengths"]["targets"]:
            raise ValueError("should have an entry for each signature")
        return sensors


class Views(Payload):
    weights: Annotated[np.ndarray, Numbers("views", "groups", least=0)]
    shares: Annotated[np.ndarray, Numbers("views", least=0, most=1)]
    sensors: list[Sensor] = Field(max_length=matching.MAX_KINDS)

    @model_validator(mode="after")
    def _a_share_for_each_view(self) -> Self:
        if len(self.shares) != 1 + len(self.sensors) or not np.isclose(self.shares.sum(), 1):
            raise ValueError("'shares' should add up to 1 over its own sensor and the 'sensors'")
        return self
