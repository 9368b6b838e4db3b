# USPS: 16x16 grey digits from envelopes. See docs/reference/datasets.md.
dataset:
  name: usps
  path: ../data/usps  # holds usps.bz2 and usps.t.bz2
model: {name: cnn}
training: {rounds: 12, batch_size: 32, lr: 0.01}  # small batches, because a site has few images
