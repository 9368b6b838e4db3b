# FedRobust: each site trains on the worst affine shift of its inputs.
strategy:
  name: fedrobust
  penalty: 1        # lower allows larger shifts
  shift_lr: 0.1     # the shift's step size, under 1 / penalty
  matrix: diagonal  # or full, as in the paper, for 4,096 inputs at most
