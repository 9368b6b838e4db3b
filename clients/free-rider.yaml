# Five honest sites, and one that sends random numbers from -1 to 1 instead of training.
clients:
  count: 6
  devices: {}  # all clean
  adversaries:
    site-5: {kind: free-rider}
