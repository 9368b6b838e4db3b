# DIGITS: the sites mnist, mnist-m, synth-digits and usps, each with its own test split. See docs/reference/datasets.md.
dataset:
  name: digits
  path: ../data  # holds the folders MNIST, mnist_m, SynthDigits and usps
  # task: without-synth-digits  # the site mnist-2, a disjoint part of MNIST, in place of SynthDigits
model: {name: cnn}
training: {rounds: 12, batch_size: 128, lr: 0.01}  # as in the MWR paper
