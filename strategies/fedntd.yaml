# FedNTD: sites distil the global model's view of the wrong classes, so they forget less of those they lack.
strategy:
  name: fedntd
  beta: 1  # the distillation term's weight; the authors' value
  tau: 1   # the softmax temperature; the authors' value
