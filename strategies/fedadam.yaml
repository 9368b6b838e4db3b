# FedAdam: the server takes an Adam step along the sites' mean change. Also a part: strategy.with.
strategy:
  name: fedadam
  server_lr: 0.01  # about how far a weight moves in a round
  beta1: 0.9
  beta2: 0.99
  tau: 0.001       # changes much smaller than this are not scaled up
