# FedMinMax: the server shifts weight toward the groups with the highest loss over all sites.
# The values are those of a third-party implementation.
strategy:
  name: fedminmax
  eta: 0.05     # how fast the weights move
  floor: 0.001  # the least weight of a group; the weights sum to 1
