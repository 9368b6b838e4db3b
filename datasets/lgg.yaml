# LGG brain MRI with the U-Net: does a slice show an abnormality? See docs/reference/datasets.md.
# The data is licensed for non-commercial use only.
dataset:
  name: lgg
  path: ../data/kaggle_3m  # holds data.csv and the TCGA_... folders
  image_size: 48           # small enough for a CPU; the published slices have 256
clients: {count: 3}
model: {name: unet}
training: {rounds: 12, batch_size: 16, optimizer: adam, lr: 0.001, schedule: cosine}
