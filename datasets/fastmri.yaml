# fastMRI brain volumes with the U-Net: does a slice show a finding? Needs the `medical` extra.
# See docs/reference/datasets.md.
dataset:
  name: fastmri
  path: ../data/fastmri  # the .h5 volumes, and fastMRI+'s brain.csv and brain_file_list.csv, at any depth
  image_size: 256        # many lesions are under ten pixels wide at the published 320
  # groups: [acquisition]
clients: {count: 3}
model: {name: unet}
# As for LGG; never run on the real volumes.
training: {rounds: 12, batch_size: 16, optimizer: adam, lr: 0.001, schedule: cosine}
