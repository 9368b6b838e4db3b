# The MIMIC-II arterial catheter table: death within 28 days. Outcomes and lengths of stay are left out.
dataset:
  name: mimic
  task: catheter
  path: ../data/mimic2-iaccd  # the folder with full_cohort_data.csv
  groups: [sex]               # or [sex, {age: [65]}]
  # site: service_unit        # three units as the sites, instead of clients.count
model: {name: mlp}
training: {rounds: 15, local_epochs: 1, batch_size: 16, lr: 0.03, momentum: 0.9, schedule: cosine}
