# Five honest sites, and one that multiplies each entry of its update by a random number from -100 to 100.
clients:
  count: 6
  devices: {}  # all clean
  adversaries:
    site-5: {kind: rescale}
