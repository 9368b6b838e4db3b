# The PTB Diagnostic ECG Database with the 1-D ResNet-18. Needs the `medical` extra. See docs/reference/datasets.md.
dataset:
  name: ptb
  path: ../data/ptbdb  # holds patient001/, patient002/, ...
  task: diagnosis      # ten classes, most with few patients; or infarction, against healthy controls
  sample_rate: 100
  seconds: 10          # from the start of each record
  # groups: [sex]
clients: {count: 3}
model: {name: resnet18-1d}
# As for PTB-XL; not tuned on this set.
training: {rounds: 12, batch_size: 16, optimizer: adam, lr: 0.001, schedule: cosine}
