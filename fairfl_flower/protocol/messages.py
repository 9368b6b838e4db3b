"""The requests of a round, and their replies. A method's own fields in them are payloads."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StrictBool, StrictInt, ValidationError

from fairfl_flower.protocol.payloads import LARGEST, first_problem
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.trees import Tree

Arrays = dict[str, np.ndarray]


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        """Raises ValueError, naming the first field that does not fit."""
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise ValueError(first_problem(error)) from None


class Request(Fields):
    round: StrictInt = Field(ge=0)
    model: Arrays | None


class TrainRequest(Request):
    model: Arrays
    selected: StrictBool
    instruction: Any = Field(default_factory=dict)
    # By the name in `strategy.with`.
    parts: dict[str, Any] = Field(default_factory=dict)


class EarlierModel(Fields):
    """The one that a run continues, as the site would go on using it."""

    model: Arrays
    offsets: list[float] | None
    rule: Rule | None
    # Whether the site has its own instead.
    is_personal: StrictBool


class TestRequest(Request):
    # Of a finished model's logits.
    offsets: list[float] | None = None
    rule: Rule | None = None
    earlier: EarlierModel | None = None


class QueryRequest(Request):
    topic: str
    instruction: Any = Field(default_factory=dict)


class UpdateFields(Fields):
    # Without the personal arrays.
    model: Arrays
    training: Tree | None
    extra: Any
    parts: dict[str, Any] = Field(default_factory=dict)
    seconds: float = Field(ge=0, le=LARGEST)


class TrainReply(Fields):
    validation: Tree
    update: UpdateFields | None


class TestReply(Fields):
    # Under secure aggregation it goes into a sum instead.
    validation: Tree | None = None
    test: Tree
    scores: Tree | None
    compared: list[Tree] | None = None
    audits: list[Tree] | None = None
    findings: list[Tree] | None = None
    offsets: list[float] | None = None
    earlier: Tree | None = None
    # By column, roughly how many training rows have a category that the model has no input for.
    unknown: dict[str, NonNegativeInt] = Field(default_factory=dict)
    # Whether the results are of a model that the site adapted from the one that it was sent.
    adapted: StrictBool = False
    # A stored reply may be to an earlier request's rule.
    rule: Rule | None = None
