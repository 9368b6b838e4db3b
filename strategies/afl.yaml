# AFL, the agnostic loss: the server shifts averaging weight toward the sites with the highest loss.
strategy:
  name: afl
  gamma: 0.01  # how fast the weights move; the q-FedAvg authors' AFL code has 0.01, and 0.1 on Adult
