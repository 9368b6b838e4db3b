"""A finished run or comparison as TensorBoard event files."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from fairfl_flower import plugins
from fairfl_flower.errors import UserError
from fairfl_flower.report.formats import HEADINGS
from fairfl_flower.report.manifest import Manifest, is_comparison
from fairfl_flower.report.run import RunFiles
from fairfl_flower.report.summary import read_summary
from fairfl_flower.storage import write_atomically


def require_tensorboard(logdir: str | Path) -> None:
    """For before a run, so that its end is not where a missing extra comes out."""
    plugins.optional("tensorboard", "tensorboard")
    nearest = next(path for path in (Path(logdir), *Path(logdir).absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UserError(f"--tensorboard needs a folder, but {nearest} is a file.")


def log_to_tensorboard(folder: str | Path, logdir: str | Path) -> Path:
    """Logs under logdir/<the folder's name>, which it returns. Logging a folder again replaces its events."""
    require_tensorboard(logdir)
    folder = Path(folder).resolve()
    target = Path(logdir) / folder.name
    runs = ["."]
    if is_comparison(folder):
        runs = [run for run in Manifest.read(folder).runs if (folder / run / "summary.json").exists()]
    for run in runs:
        # Named for its source, so that two runs of one name do not overwrite each other.
        path = target / run / f"events.out.tfevents.{zlib.crc32(bytes(folder / run))}.fairfl"
        try:
            write_atomically(path, _events(folder / run))
        except OSError as error:
            raise UserError(f"--tensorboard: cannot write {path}: {error.strerror}.") from error
    return target


def _events(folder: Path) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    file, scalars = io.BytesIO(), list(_scalars(folder))
    writer, ended = RecordWriter(file), (folder / "summary.json").stat().st_mtime
    writer.write(Event(wall_time=ended, file_version="brain.Event:2").SerializeToString())
    for tag, round, value in scalars:
        event = Event(wall_time=ended, step=round)
        event.summary.value.add(tag=tag, simple_value=value)
        writer.write(event.SerializeToString())
    return file.getvalue()


def _scalars(folder: Path) -> Iterator[tuple[str, int, float]]:
    summary, files = read_summary(folder), RunFiles(folder)
    for prefix, points in (("validation ", files.validation()), ("", files.traces())):
        for quantity, site, group, round, value in points:
            yield "/".join(filter(None, [prefix + quantity, site, group])), round, value
    for name, site_results in summary.sites.items():
        for metric in HEADINGS:
            if (rate := getattr(site_results, metric)) is not None:
                yield f"test {metric}/{name}", summary.rounds_completed, rate
