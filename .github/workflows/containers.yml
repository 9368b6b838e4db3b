# Builds the image from its public sources, and runs the container drill with Docker Compose.
name: containers

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  drill:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install numpy psutil pyyaml safetensors
      - run: docker compose build
      - run: docker image ls fairfl-flower:local
      - name: torchvision suits the image's PyTorch
        run: docker run --rm fairfl-flower:local python -c "import torchvision"
      - run: PYTHONPATH=. python benchmarks/container_drill.py --engine docker
