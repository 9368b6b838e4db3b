"""What a site adds: the percentage points of validation accuracy that the mean model loses without it."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fairfl_flower.federation import Local, Round, Tree, Update, Weights
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.models import set_weights
from fairfl_flower.protocol.payloads import LARGEST, Numbers, Payload

# Models to be scored travel together up to this size, since every exchange has a fixed cost.
BYTES_AT_ONCE = 64_000_000


class Scores(Payload):
    correct: Annotated[np.ndarray, Numbers("models", least=0)]
    n: int = Field(ge=0, le=LARGEST)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.correct.max() > self.n:
            raise ValueError("'correct' is over 'n'")
        return self


class IncentiveSite(Local):
    queries = ("scores",)

    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        if settings.contribution == "marginal":
            return (
                "contribution: marginal scores a model for each site in each round, and differences that "
                "small would be all noise. Use contribution: size"
            )
        return None

    def scores(self) -> Tree:
        results = []
        for model in self.instruction["models"]:
            set_weights(self.model, model)
            results.append(self.measure(self.validation))
        return {"correct": [each.correct.sum() for each in results], "n": results[0].n.sum()}


def _mean(updates: list[Update]) -> Weights:
    return weighted_mean([update.model for update in updates], [update.examples for update in updates])


def marginal_contributions(round: Round, updates: list[Update]) -> dict[str, float]:
    coalitions = [updates, *([other for other in updates if other is not each] for each in updates)]
    at_once = max(BYTES_AT_ONCE // sum(array.nbytes for array in round.model.values()), 1)
    batches = []
    for first in range(0, len(coalitions), at_once):
        chosen = coalitions[first : first + at_once]
        models = [_mean(each) if each else round.model for each in chosen]
        batches.append(
            round.ask("scores", {"models": models}, expect=Scores, lengths={"models": len(models)})
        )
    # Only the sites that scored every model, so that all are scored on the same examples.
    judges = [site for site in batches[0] if all(site in batch for batch in batches)]
    correct = np.zeros(len(coalitions))
    for site in judges:
        correct += np.concatenate([batch[site]["correct"] for batch in batches])
    points = 100 * np.maximum(correct[0] - correct[1:], 0) / (sum(batches[0][j]["n"] for j in judges) or 1)
    return dict(zip([update.site for update in updates], points.tolist(), strict=True))
