# q-FedAvg: sites with a higher loss count for more. A larger q also shortens the server's step.
strategy:
  name: qfedavg
  q: 0.01          # a tenth of Flower's default, which slows training when a round has many local steps
  weighting: size  # or uniform, as in the paper
