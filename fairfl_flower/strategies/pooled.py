"""Pooled: one model on all the sites' training splits, as if they could be shared. In simulation only.

The first site trains on them all, each through its own sensor. Every site validates and tests as ever.

A round is `local_epochs` passes over all the data. Of the simulated attacks, only flipped labels apply.
"""

from typing import Any

from fairfl_flower.federation import Local, Method, Round, ServerHooks


class PooledSite(Local):
    pools_sites = True

    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        return "it hands every site's records to one learner"


class Pooled(Method):
    local = PooledSite

    @classmethod
    def why_not_summed(cls, settings: Any) -> str | None:
        return "it hands every site's records to one learner"

    def why_not_with(self, other: ServerHooks) -> str | None:
        return (
            None
            if other.acts_on_examples_only
            else "there is one learner, so only a way of weighting or altering examples applies"
        )

    def select(self, round: Round) -> list[str]:
        return self.federation.sites[:1]
