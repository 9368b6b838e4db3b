# Ten equal sites whose learning rate decays, as in "Towards Fair and Privacy Preserving Federated Learning
# for the Healthcare Domain". Give this file after the data set's.
clients:
  count: 10
  devices: {}  # all clean
training:
  schedule: constant
  lr_decay: 0.992  # the factor for each round
