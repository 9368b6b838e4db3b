# SynthDigits: digits rendered from fonts. See docs/reference/datasets.md.
dataset:
  name: synth-digits
  path: ../data/SynthDigits  # holds synth_train_32x32.mat and synth_test_32x32.mat
model: {name: cnn}
training: {rounds: 12, batch_size: 128, lr: 0.01}
