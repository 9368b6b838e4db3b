# Fashion-MNIST with LeNet-5. Without `path`, torchvision downloads the files.
dataset:
  name: fashion-mnist
  # path: ../data/fashion-mnist  # a folder with the four published files
  validation_share: 0.1
model: {name: lenet5}
training: {rounds: 12, local_epochs: 1, batch_size: 128, lr: 0.01, momentum: 0.9, schedule: constant}
