"""`datasets.images.decoding.fit` in ONNX: from 8-bit pictures of any size to a network's unscaled inputs."""

import numpy as np
from onnx import TensorProto

from fairfl_flower.datasets.images.decoding import fit
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.inference.onnx.graph import Steps

IMAGES = "images"
# Pillow's weights for grey, in 65,536ths.
LUMA = np.array([19595, 38470, 7471], np.int32)


def read_pictures(steps: Steps, schema: Schema) -> str:
    channels, height, width = schema.shape
    pixels = steps.input(IMAGES, TensorProto.UINT8, ["batch", "height", "width", "channels"])
    # Grey stands for all three colours. Alpha is ignored.
    is_grey = steps("Less", steps("Shape", pixels, start=3), [3])
    pixels = steps("Gather", pixels, steps("Where", is_grey, [0, 0, 0], [0, 1, 2]), axis=3)
    if channels == 1:
        luma = steps("ReduceSum", steps("Mul", steps("Cast", pixels, to=TensorProto.INT32), LUMA), [3])
        pixels = steps("Div", steps("Add", luma, np.int32(1 << 15)), np.int32(1 << 16))
    pixels = steps("Transpose", steps("Cast", pixels, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    # Across and then down, each time to whole shades, as Pillow does.
    for last_sizes in ([width], [height, width]):
        sizes = steps("Concat", steps("Shape", pixels, end=-len(last_sizes)), last_sizes, axis=0)
        pixels = steps("Resize", pixels, "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
        pixels = steps("Floor", steps("Add", pixels, np.float32(0.5001)))
    return steps("Div", pixels, np.float32(255))


def sample_pictures(schema: Schema) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """What the graph is given, and what `predict` makes of the same. They need no resizing."""
    pictures = np.random.default_rng(0).integers(0, 256, (5, *schema.shape[1:], 3), np.uint8)
    return {IMAGES: pictures}, np.stack([fit(each, schema.shape) for each in pictures])
