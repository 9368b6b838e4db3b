# UCI Heart Disease: is a coronary artery narrowed? Four hospitals are the sites.
dataset:
  name: heart-disease
  path: ../data/heart_disease  # the folder with processed.cleveland.data and the other three
  groups: [sex]                # or [sex, {age: [55]}]
  # task: flamby               # FLamby's 740 rows, ten features and test split
model: {name: linear}
training: {rounds: 30, local_epochs: 1, batch_size: 16, lr: 0.03, momentum: 0.9, schedule: cosine}
