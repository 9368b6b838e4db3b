"""DICOM's stored values as 8-bit pixels: rescale, then window, then polarity (PS3.3, C.11)."""

from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fairfl_flower.plugins import optional

SUFFIXES = {".dcm", ".dicom", ".ima"}


class Header(NamedTuple):
    size: tuple[int, int]
    frames: int
    colour: bool


def is_dicom(file: Path | bytes, stream: BinaryIO) -> bool:
    """Scanners often write no extension, and old ones no marker."""
    marked = stream.read(132)[128:] == b"DICM"
    stream.seek(0)
    return marked or (isinstance(file, Path) and file.suffix.lower() in SUFFIXES)


def read_elements(stream: BinaryIO) -> Any:
    """All but the pixels."""
    return _read(stream, stop_before_pixels=True)


def read_header(stream: BinaryIO) -> Header:
    scan = read_elements(stream)
    if not all(scan.get(key) for key in ("Rows", "Columns", "PhotometricInterpretation")):
        raise ValueError("it is damaged, or a DICOM file without an image")
    colour = not scan.PhotometricInterpretation.startswith("MONOCHROME")
    return Header((scan.Columns, scan.Rows), int(scan.get("NumberOfFrames") or 1), colour)


def render(stream: BinaryIO, frame: int = 0) -> np.ndarray:
    """uint8: height x width, or x 3."""
    tools = optional("pydicom.pixels", "medical")
    from fairfl_flower.datasets.images.dicom_codecs import plugin_for

    scan = _read(stream)
    stored = tools.pixel_array(
        scan, index=frame, decoding_plugin=plugin_for(scan.file_meta.TransferSyntaxUID)
    )
    _adopt_settings_of_frame(scan, frame)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = tools.apply_color_lut(stored, scan)[..., :3]
        shades = colours / np.iinfo(colours.dtype).max
    elif scan.PhotometricInterpretation == "MONOCHROME1":
        shades = 1 - _grey(scan, stored, tools)
    elif scan.PhotometricInterpretation == "MONOCHROME2":
        shades = _grey(scan, stored, tools)
    else:
        shades = stored / (2**scan.BitsStored - 1)
    if shades.shape[:2] != (scan.Rows, scan.Columns) or not np.isfinite(shades).all():
        raise ValueError("its pixels do not match its header")
    return np.rint(255 * shades.clip(0, 1)).astype(np.uint8)


def _read(stream: BinaryIO, **options: bool) -> Any:
    pydicom = optional("pydicom", "medical")
    stream.seek(0)
    scan = pydicom.dcmread(stream, force=True, **options)
    if "TransferSyntaxUID" not in scan.file_meta:
        scan.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # The standard's default.
    return scan


def _adopt_settings_of_frame(scan: Any, frame: int) -> None:
    """Enhanced CT and MR files keep the rescale and window in groups, shared or by frame (C.7.6.16)."""
    shared, own = (scan.get(f"{kind}FunctionalGroupsSequence") or [] for kind in ("Shared", "PerFrame"))
    for group in (*shared, *own[frame : frame + 1]):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            for item in group.get(name) or []:
                scan.update(item)


def _grey(scan: Any, stored: np.ndarray, tools: Any) -> np.ndarray:
    """0 at the low end of the file's first window and 1 at its high end."""
    values = tools.apply_modality_lut(stored, scan).astype(np.float32)
    centre, width = (_first(scan.get(key)) for key in ("WindowCenter", "WindowWidth"))
    if centre is not None and width:
        function = scan.get("VOILUTFunction")
        if function == "SIGMOID":
            return (1 + np.tanh(2 * (values - centre) / width)) / 2
        if function == "LINEAR_EXACT":
            return (values - centre) / width + 0.5
        return (values - centre + 0.5) / max(width - 1, 1e-6) + 0.5
    if tables := scan.get("VOILUTSequence"):
        return tools.apply_voi(np.rint(values).astype(np.int64), scan) / (2 ** tables[0].LUTDescriptor[2] - 1)
    if stored.dtype == np.uint8 and scan.BitsStored == 8 and np.array_equal(values, stored):
        return values / 255
    # No window: as viewers do, span the image's own values, without the padding around the field of view.
    inside = values[stored != scan.get("PixelPaddingValue")]
    low, high = (inside.min(), inside.max()) if inside.size else (0, 0)
    return (values - low) / (high - low or 1)


def _first(value: Any) -> float | None:
    return None if value in (None, "") else float(np.ravel(value)[0])
