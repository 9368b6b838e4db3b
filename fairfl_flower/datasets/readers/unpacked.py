"""Finding a published data set's files, wherever below `dataset.path` they were unpacked."""

from pathlib import Path

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import some
from fairfl_flower.errors import UserError


def data_folder(settings: DatasetSettings, content: str) -> Path:
    if settings.path is None or not settings.path.is_dir():
        fault = "it is not set" if settings.path is None else f"there is no folder {settings.path}"
        raise UserError(f"dataset.path: {fault}. Name the folder that holds {content}.")
    return settings.path


def files_below(path: Path, pattern: str, key: str = "dataset.path") -> list[Path]:
    """At least one. Hidden files, such as the ._ copies that macOS leaves, do not count."""
    files = sorted(file for file in path.rglob(pattern) if not file.name.startswith("."))
    if not files:
        raise UserError(f"{key}: there is no {pattern} in or below {path}.")
    return files


def file_below(folder: Path, name: str) -> Path:
    if (folder / name).is_file():
        return folder / name
    files = files_below(folder, name)
    if len(files) > 1:
        raise UserError(f"dataset.path: there is more than one {name} ({some(files)}). Name one's folder.")
    return files[0]
