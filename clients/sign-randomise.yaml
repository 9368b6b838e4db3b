# Five honest sites, and one that gives each entry of its update a random sign.
clients:
  count: 6
  devices: {}  # all clean
  adversaries:
    site-5: {kind: sign-randomise}
