"""FedAvg (McMahan et al. 2017): the mean of the sites' models, weighted by their training examples."""

from fairfl_flower.federation.method import Method


class FedAvg(Method):
    """Every hook's default is FedAvg's, so that another method overrides only what it changes."""

    needs_only_sums = True
