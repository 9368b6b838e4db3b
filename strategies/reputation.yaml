# Reputation (RFFL): each site gets a model as good as its contribution, and cheats are removed.
# Try it with clients/free-rider.yaml. The numbers are the authors'.
strategy:
  name: reputation
  rule: evidence      # or published, which also removes honest sites that differ from the rest
  alpha: 0.95         # the share of a reputation that carries over to the next round
  gamma: 0.15         # the longest update that counts; their value for CIFAR-10, and 0.5 for MNIST
  scaling: clip       # or always, to stretch shorter updates too
  warm_up_rounds: 10  # no site is removed until these are over
