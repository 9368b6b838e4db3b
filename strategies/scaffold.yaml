# SCAFFOLD: corrects each site's gradients for its drift, at twice the traffic. Needs training.optimizer: sgd.
strategy:
  name: scaffold
  server_lr: 1     # 1 moves to the mean of the sites' models
  weighting: size  # or uniform, as in the paper
