# Leaves out the highest and lowest values of each weight. Also a part: strategy.with.
strategy:
  name: trimmed-mean
  beta: 0.2  # the share of the sites left out at each end; at least one
