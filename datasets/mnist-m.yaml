# MNIST-M: MNIST's digits on patches of colour photographs. See docs/reference/datasets.md.
dataset:
  name: mnist-m
  path: ../data/mnist_m  # holds mnist_m_train/, mnist_m_test/ and their label files, or Parquet files
model: {name: cnn}
training: {rounds: 12, batch_size: 32, lr: 0.01}
