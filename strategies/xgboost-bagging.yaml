# Federated XGBoost on a table: every site adds trees in every round. Needs the `xgboost` extra.
model: {name: xgboost}
training:
  rounds: 30
  local_epochs: 1  # boosting rounds that a site adds
  lr: 0.3          # the step size, which the sites of a round share
  schedule: constant
strategy:
  name: xgboost-bagging
  max_depth: 4
  eta: 0           # above 0 (try 0.1), MWR's group weights become the sample weights
