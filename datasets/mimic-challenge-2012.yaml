# PhysioNet/CinC Challenge 2012: death in hospital, from a summary of the first 48 hours in intensive care.
dataset:
  name: mimic
  task: challenge-2012
  path: ../data/challenge-2012  # the folder with set-a/ (unpacked) and Outcomes-a.txt
  groups: [sex]                 # or [sex, {age: [65]}]
  site: icu_type                # coronary, cardiac-surgery, medical, surgical
model: {name: mlp}
training: {rounds: 10, local_epochs: 1, batch_size: 32, lr: 0.03, momentum: 0.9, schedule: cosine}
