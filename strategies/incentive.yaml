# Incentive sharing (FLI): trains as FedAvg does, and shares a budget by contribution, cost and waiting.
strategy:
  name: incentive
  # budget: 10            # paid out in each round; by default, twice the sum of the sites' costs
  costs: {}               # of training for a round, as in {site-0: 2.5}; 1 for a site that is not listed
  omega: 1                # what a unit of contribution is worth, in the costs' unit; the paper's value
  contribution: marginal  # points of validation accuracy lost without the site; or size, its share of the data
