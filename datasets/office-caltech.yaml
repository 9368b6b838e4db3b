# Office-Caltech-10: the sites amazon, caltech, dslr and webcam. Only the head of an ImageNet ResNet-18 is trained.
# Needs the `pretrained` extra, and downloads the weights from the Hugging Face Hub. See docs/reference/datasets.md.
dataset:
  name: office-caltech
  path: ../data/office_caltech_10  # holds amazon/, caltech/, dslr/ and webcam/, with a folder for each class
  image_size: 96
model: {name: timm/resnet18.a1_in1k, pretrained: true, freeze: true}
training: {rounds: 4, batch_size: 16, optimizer: adam, lr: 0.003, schedule: cosine}
