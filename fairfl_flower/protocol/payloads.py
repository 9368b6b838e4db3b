"""The form of a method's own fields in a message, which the receiver checks before any hook sees them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import core_schema

from fairfl_flower.trees import Tree, Weights

# No count or weight comes near this, and sums of numbers under it cannot overflow.
LARGEST = 1e15


class Payload(BaseModel):
    """Subclass it, and annotate the fields that must be there. Other fields pass as they are."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, arbitrary_types_allowed=True)

    @classmethod
    def checked(cls, given: Any, lengths: Mapping[str, int], parameters: Weights) -> Tree:
        """The fields as a dict. Raises ValueError, naming the first that does not fit."""
        if not isinstance(given, Mapping):
            raise ValueError(f"it is {type(given).__name__}, not a dictionary")
        try:
            parsed = cls.model_validate(given, context={"lengths": dict(lengths), "parameters": parameters})
        except ValidationError as error:
            raise ValueError(first_problem(error)) from None
        return parsed.model_dump(exclude_unset=True)


def first_problem(error: ValidationError) -> str:
    """Without the value, which may be a site's own."""
    problem = error.errors()[0]
    text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    text = "is missing" if problem["type"] == "missing" else text
    return f"'{'.'.join(map(str, problem['loc']))}' {text}" if problem["loc"] else text


class Numbers:
    """Annotates an array: `Annotated[np.ndarray, Numbers("groups", least=0)]`.

    An axis has a given length or a named one. "groups" is the schema's, and any other name must have the
    same length wherever the payload uses it.
    """

    def __init__(
        self, *axes: int | str, least: float = -LARGEST, most: float = LARGEST, whole: bool = False
    ) -> None:
        self.axes, self.least, self.most, self.whole = axes, least, most, whole

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(self._check)

    def _check(self, given: Any, info: ValidationInfo) -> np.ndarray:
        array, lengths = np.asarray(given), (info.context or {}).get("lengths", {})
        if array.dtype.kind not in ("iu" if self.whole else "iuf") or array.ndim != len(self.axes):
            kind = "whole numbers" if self.whole else "numbers"
            raise ValueError(f"should be an array of {kind}, by {' and '.join(map(str, self.axes))}")
        expected = tuple(
            lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            for axis, length in zip(self.axes, array.shape, strict=True)
        )
        if array.shape != expected:
            raise ValueError(f"should have shape {expected}, not {array.shape}")
        if not ((array >= self.least) & (array <= self.most)).all():
            raise ValueError(f"should lie between {self.least:g} and {self.most:g}")
        return array


def _like_parameters(arrays: dict[str, np.ndarray], info: ValidationInfo) -> dict[str, np.ndarray]:
    parameters = (info.context or {}).get("parameters") or {}
    for name in sorted(arrays.keys() | parameters.keys()):
        found, expected = arrays.get(name), parameters.get(name)
        if found is None or expected is None or (found.shape, found.dtype.kind) != (expected.shape, "f"):
            raise ValueError(f"does not fit the model at '{name}'")
        if not np.abs(found).max(initial=0) < math.inf:
            raise ValueError(f"is not finite at '{name}'")
    return arrays


GroupSizes = Annotated[np.ndarray, Numbers("groups", least=0, whole=True)]
GroupWeights = Annotated[np.ndarray, Numbers("groups", least=0)]
# An array for each trainable parameter that the sites share, by name.
LikeParameters = Annotated[dict[str, np.ndarray], AfterValidator(_like_parameters)]
