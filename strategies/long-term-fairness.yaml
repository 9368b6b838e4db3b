# Long-term fairness (RBCS-F): picks fast sites, yet each site in a minimum share of the rounds.
# Try it with clients/slow-and-flaky.yaml. The values are our choice.
strategy:
  name: long-term-fairness
  beta: 0.15  # the minimum share; at most training.participation
  v: 1        # the weight of a second of round time; more gives faster rounds, and reaches the share later
  alpha: 0.1  # how much an uncertain time estimate is lowered, so that the site gets tried
training:
  participation: 0.4  # it must leave sites out to have a choice; in a comparison, give all methods the same
