"""A user's methods, and a small model with buffers."""

import numpy as np
from torch import nn

from fairfl_flower import Local, Method
from fairfl_flower.federation import ALL_SITES
from fairfl_flower.strategies.fedavg import FedAvg


def normalised(shape, classes):
    size = int(np.prod(shape))
    return nn.Sequential(nn.Flatten(), nn.Linear(size, classes, bias=False), nn.BatchNorm1d(classes))


class Undeclared(FedAvg):
    pass


class EmphaticSite(Local):
    def averaging_factor(self):
        return 1 + int(self.site[-1])

    def finish(self):
        return {"factor": self.averaging_factor()}


class Emphatic(Method):
    local = EmphaticSite
    needs_only_sums = True

    def averaging_weights(self, round, updates):
        return [each.examples * each.extra["factor"] for each in updates]

    def observe(self, round, updates):
        assert not self.summed or [each.site for each in updates] == [ALL_SITES]
        round.trace("factors", sum(each.extra["factor"] for each in updates))


class FaultySite(Local):
    def finish(self):
        if self.site == "site-0" and self.round == 1:
            next(self.model.parameters()).data.view(-1)[0] = float(self.settings.value)
        return {}


class Faulty(Method):
    class Settings(Method.Settings):
        value: str

    local = FaultySite
    needs_only_sums = True
