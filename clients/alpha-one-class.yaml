# Label skew as in "Towards Fair and Privacy Preserving Federated Learning for the Healthcare Domain",
# Non-IID(1): each site owns one class.
clients:
  count: 10
  partition:
    kind: alpha
    alpha: 0.7  # the share of a class that goes to its owners; the paper has 0.2, 0.4 and 0.7
    classes_per_site: 1
  devices: {}  # all clean
