# NIH ChestX-ray14 with ResNet-34, for a GPU. See docs/reference/datasets.md.
dataset:
  name: nih-chest-xray
  path: ../data/nih  # holds Data_Entry_2017_v2020.csv and images/, or images_001/ and the rest
  task: three-class  # no finding, other finding, pneumonia; or one finding, such as effusion, against the rest
  image_size: 128
  groups: [sex]      # or view, or {age: [40, 65]}
# The sites, batch size and step sizes are those of the healthcare benchmark paper.
clients: {count: 10}
model: {name: resnet34}
training: {rounds: 20, batch_size: 64, lr: 0.01, lr_decay: 0.992}
