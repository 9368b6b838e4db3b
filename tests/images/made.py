"""Image files made for the tests."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source

# Every shade once, so that a flip, a turn or an inversion shows.
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def read(path, name="image-folder", **settings):
    return read_source(DatasetSettings(name=name, path=path, **settings))


def flat(shade, side=8):
    return np.full((side, side), shade, np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return path


def save_all(folder, *names):
    """The k-th file is all of shade k, so that `shades` says which file a row came from."""
    for shade, name in enumerate(names):
        save(folder / name, flat(shade), format="PNG")


def shades(pixels):
    return pixels[:, 0, 0, 0].tolist()


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def save_dicom(path, values, photometric="MONOCHROME2", **elements):
    scan = Dataset()
    scan.SOPClassUID = SecondaryCaptureImageStorage
    scan.set_pixel_data(values, photometric, 8 * values.itemsize)
    for keyword, value in elements.items():
        setattr(scan, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def save_parquet(path, images, labels, names=None, **columns):
    cells = [{"bytes": image if isinstance(image, bytes) else png(image), "path": None} for image in images]
    table = pa.table({"image": cells, "label": labels, **columns})
    if names:
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path
