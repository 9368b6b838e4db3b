# Label skew: each class is spread over the sites by its own Dirichlet draw.
clients:
  count: 10
  partition:
    kind: dirichlet
    alpha: 0.5    # the concentration: here a smaller value gives more skew
    min_size: 10  # drawn again until every site has this many examples
  devices: {}  # all clean
