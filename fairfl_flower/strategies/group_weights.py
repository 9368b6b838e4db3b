"""What the methods share in which the server sets a weight for each group."""

import numpy as np
import torch

from fairfl_flower.federation import Batch, GroupCounts, Local, Round, Tree, Update
from fairfl_flower.privacy.plan import GROUP_SIZES
from fairfl_flower.protocol.payloads import GroupSizes, GroupWeights, Payload
from fairfl_flower.reweighting import shares_of


class GroupWeightedSite(Local):
    """Multiplies each example's loss by its group's entry in the instruction's `weights`."""

    class Instruction(Payload):
        weights: GroupWeights

    measures_training = True
    queries = ("group_sizes",)
    releases = (GROUP_SIZES,)

    def group_sizes(self) -> Tree:
        return {"sizes": self.release.group_sizes(self.train)}

    def example_weights(self, batch: Batch) -> torch.Tensor:
        return self.task.example_weights(self.instruction["weights"], batch.groups)

    def largest_weight(self) -> float:
        return max(self.instruction["weights"])


class Sizes(Payload):
    sizes: GroupSizes


def ask_group_shares(round: Round) -> np.ndarray:
    """Each group's share of all training examples."""
    sizes = np.sum([answer["sizes"] for answer in round.ask("group_sizes", expect=Sizes).values()], axis=0)
    return shares_of(sizes)


def pooled_training(updates: list[Update]) -> GroupCounts:
    return sum((update.training_counts for update in updates[1:]), updates[0].training_counts)
