# LGG brain MRI masks by institution, by a small U-Net. The data is for non-commercial use only.
# See docs/how-to/masks.md.
dataset:
  name: lgg
  path: ../data/kaggle_3m  # holds data.csv and the TCGA_... folders
  task: masks
  site: institution
  image_size: 96           # small enough for a CPU; the published slices have 256
model: {name: resnet8, decoder: light, batch_norm: group}
training:
  rounds: 20
  batch_size: 8
  optimizer: adam
  lr: 0.005
  schedule: cosine
  augment: [flip, flip-vertical]
