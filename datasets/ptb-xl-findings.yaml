# PTB-XL's five superclasses as findings, with a site for each ECG device. Needs the `medical` extra.
# See docs/how-to/findings.md.
dataset:
  name: ptb-xl
  path: ../data/ptb-xl  # holds ptbxl_database.csv, scp_statements.csv and records100/
  task: findings
  site: device
  groups: [sex]
model: {name: resnet8-1d}
training: {rounds: 8, batch_size: 16, optimizer: adam, lr: 0.005, schedule: cosine}
