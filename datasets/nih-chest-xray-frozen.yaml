# NIH ChestX-ray14 for a CPU or for few images: only the head of an ImageNet ResNet-18 is trained.
# Needs the `pretrained` extra, and downloads the weights from the Hugging Face Hub. See docs/reference/datasets.md.
dataset:
  name: nih-chest-xray
  path: ../data/nih  # holds Data_Entry_2017_v2020.csv and images/, or images_001/ and the rest
  task: three-class  # or one finding, such as effusion, against the rest
  image_size: 128
  groups: [sex]
clients: {count: 3}
model: {name: timm/resnet18.a1_in1k, pretrained: true, freeze: true}
training: {rounds: 4, batch_size: 16, optimizer: adam, lr: 0.003, schedule: cosine}
