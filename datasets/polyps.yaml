# Polyp masks from three sources, by a U-Net on a frozen ImageNet ResNet-18. Needs the `pretrained`
# extra, and downloads the weights. The data is for non-commercial use only.
# See docs/how-to/masks.md.
dataset:
  name: image-folder
  path: ../data/polyps  # holds <source>/images and <source>/masks
  masks: masks
  site: folder
  image_size: 64        # small enough for a CPU
model: {name: resnet18, pretrained: true, freeze: true, decoder: light}
# Without augmentation, the frozen encoder sees each image only once.
training: {rounds: 16, batch_size: 8, optimizer: adam, lr: 0.003, schedule: cosine}
