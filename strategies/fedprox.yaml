# FedProx: a penalty holds each site near the global model.
strategy:
  name: fedprox
  mu: 0.01  # the authors give no default, and search from 0.001 to 1
