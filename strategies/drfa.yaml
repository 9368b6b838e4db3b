# DRFA: minimises the loss on the worst mixture of the sites. A round has two exchanges.
# With training.participation under 1, the sites that train are drawn by that mixture.
strategy:
  name: drfa
  gamma: 0.01  # how fast the mixture moves in a round
