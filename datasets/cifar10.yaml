# CIFAR-10 with a ResNet that is small enough for a CPU. See docs/reference/datasets.md.
# Without `path`, torchvision downloads the files.
dataset:
  name: cifar10
  # path: ../data/cifar10  # holds cifar-10-batches-py/, or train-*.parquet and test-*.parquet
model: {name: resnet8}     # resnet18 on a GPU
training: {rounds: 40, batch_size: 128, lr: 0.01}  # as in the MWR paper
