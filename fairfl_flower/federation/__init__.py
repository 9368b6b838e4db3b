"""The engine that runs a method's hooks. The names here are those in the hooks' signatures."""

from fairfl_flower.clients.local import Local
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.federation.hooks import ServerHooks
from fairfl_flower.federation.method import Method
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.protocol.sums import ALL_SITES
from fairfl_flower.trees import Tree, Weights

__all__ = [
    "ALL_SITES",
    "Batch",
    "GroupCounts",
    "Local",
    "Method",
    "Round",
    "ServerHooks",
    "Tree",
    "Update",
    "Weights",
]
