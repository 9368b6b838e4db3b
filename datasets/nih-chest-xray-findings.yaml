# NIH ChestX-ray14's fourteen findings, learned by the head of an ImageNet ResNet-18.
# Needs the `pretrained` extra, and downloads the weights. See docs/how-to/findings.md.
dataset:
  name: nih-chest-xray
  path: ../data/nih  # holds Data_Entry_2017_v2020.csv and images/, or images_001/ and the rest
  task: findings
  image_size: 128
  groups: [sex]
clients: {count: 3}
model: {name: resnet18, pretrained: true, freeze: true}
training: {rounds: 12, batch_size: 32, optimizer: adam, lr: 0.001, schedule: cosine}
decision: {specificity: 0.95}  # for each finding; at a threshold of 50%, hardly any would be named
