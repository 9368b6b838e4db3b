# LGG brain MRI masks by institution, by a U-Net on an ImageNet ResNet-18. Needs the `pretrained` extra, and
# downloads the weights. The data is for non-commercial use only. See docs/how-to/masks.md.
dataset:
  name: lgg
  path: ../data/kaggle_3m  # holds data.csv and the TCGA_... folders
  task: masks
  site: institution
  image_size: 48           # small enough for a CPU; the published slices have 256
model: {name: resnet18, pretrained: true}
training: {rounds: 8, batch_size: 8, optimizer: adam, lr: 0.002, schedule: cosine, augment: [flip]}
