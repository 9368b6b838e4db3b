"""Version 1 of MWR+ at a site, which trains as the server tells it. mwr_plus.py lists the steps."""

from fairfl_flower.federation import GroupCounts, Tree
from fairfl_flower.strategies.imitation import ImitatingSite
from fairfl_flower.strategies.mwr_plus_messages import Views


class MWRPlusSite(ImitatingSite):
    Instruction = Views
    releases = ImitatingSite.releases

    def start(self, validation: GroupCounts) -> None:
        self.train_through(*(self.instruction[key] for key in ("sensors", "shares", "weights")))

    def finish(self) -> Tree:
        if self.release.private:
            return {"tally": None}
        tally = self.tally.cpu().numpy()
        return {"tally": tally * (tally[0] >= self.release.min_count * self.experiment.training.local_epochs)}
