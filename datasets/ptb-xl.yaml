# PTB-XL with the 1-D ResNet-18. Needs the `medical` extra. See docs/reference/datasets.md.
dataset:
  name: ptb-xl
  path: ../data/ptb-xl  # holds ptbxl_database.csv, scp_statements.csv and records100/
  task: superclass      # five classes; or NORM, MI, STTC, CD or HYP against the rest
  sample_rate: 100      # above 100, records500/ is read
  # groups: [sex]
  # site: device        # or site: the real sources, in place of clients.count
clients: {count: 3}
model: {name: resnet18-1d}
training: {rounds: 12, batch_size: 16, optimizer: adam, lr: 0.001, schedule: cosine}
