# eICU, the open demo or the full release: death in hospital, from the first day of an ICU stay.
dataset:
  name: eicu
  path: ../data/eicu_demo  # the folder with patient.csv.gz and the other tables
  site: region             # or hospital: the demo's 186 have 8 to 40 stays each
  # groups: [sex]          # or ethnicity, or {age: [65]}
model: {name: linear}
training: {rounds: 30, local_epochs: 1, batch_size: 16, lr: 0.01, momentum: 0.9, schedule: cosine}
