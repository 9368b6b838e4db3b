# MWR: each site raises the weight of the groups that the model serves badly.
strategy:
  name: mwr
  target: uniform      # every group starts with the same total weight; or observed, every example
  eta: 0.003           # how fast weights move, for each batch; with few batches a round, raise it
  l1: 1.0e-5           # L1 penalty on the parameters
  max_weight: 20       # no example counts for more than this
  warm_up: 0.3333      # the share of the rounds before the best-group floor applies
  max_best_drop: 0.03  # how far a site's best group may fall under its record
  pull_back: 0.25      # how far the weights return toward 1 in each round under the floor
