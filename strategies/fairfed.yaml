# FairFed: sites whose own gap between groups' TPRs is near the federation's count for more.
strategy:
  name: fairfed
  beta: 1  # how fast the averaging weights move; 0 is FedAvg
  # positive_class: pneumonia  # with dataset.groups: compare only this class's groups, as the paper does
