# UCI Adult: is a person's income above 50K? The publisher's test file is the test split.
dataset:
  name: adult
  path: ../data/adult  # the folder with adult.data and adult.test
  groups: [sex, race]  # 20 groups, some very small; [sex] gives 4 large ones
  # drop: [sex, race]  # keeps them as groups, but hides them from the model
model: {name: mlp}
training: {rounds: 6, local_epochs: 1, batch_size: 128, lr: 0.03, momentum: 0.9, schedule: cosine}
