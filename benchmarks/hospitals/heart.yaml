# Four hospitals, five folds. One recipe for every method, chosen on the validation splits of the first fold.
dataset: {name: heart-disease, groups: [sex], folds: 5}
model: {name: linear}
training: {rounds: 10, local_epochs: 2, batch_size: 16, lr: 0.01, momentum: 0.9, schedule: cosine}
