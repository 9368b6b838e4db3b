"""What `run` and `compare` return: a dict, with its folder's tables as DataFrames and its model."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairfl_flower.plugins import holding

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from fairfl_flower.inference.trained import TrainedModel

# Names stay text, even where they look like numbers.
_NAMES = ("site", "group", "quantity")
# Entries of a site that are no single figure, even in a run that leaves them undefined.
_NESTED = ("reported_only", "logit_offsets", "confusion", "calibration")
_HEADLINES = ("worst_site_wtpr", "accuracy")


class _Result(dict[str, Any]):
    def __init__(self, entries: Mapping[str, Any], code: Mapping[str, Any] | None = None) -> None:
        super().__init__(entries)
        # The functions and classes that it was given, as they were then.
        self._code = dict(code or {})

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the entries alone: a lambda does not pickle."""
        return {"_code": {}}

    @property
    def folder(self) -> Path:
        return self["folder"]


class Run(_Result):
    """summary.json, and `folder`. Each DataFrame has one row for each observation, and NaN for undefined."""

    @property
    def sites(self) -> "pd.DataFrame":
        """Each site's test results."""
        rows = [{"site": site, **results} for site, results in self["sites"].items()]
        nested = {key for row in rows for key, value in row.items() if isinstance(value, dict | list)}
        table = _frame(rows).drop(columns=[*nested, *_NESTED], errors="ignore")
        return _with_numbers(table, text=(*_NAMES, "worst_group", "best_group"))

    @property
    def groups(self) -> "pd.DataFrame":
        """Each site's and group's test results."""
        return self._table("groups.csv")

    @property
    def history(self) -> "pd.DataFrame":
        """Each site's validation results after each round."""
        return self._table("history.csv")

    @property
    def traces(self) -> "pd.DataFrame":
        """What the method tracks by round, such as MWR's group weights."""
        return self._table("traces.csv")

    @cached_property
    def model(self) -> "nn.Module":
        """The trained network. It takes scaled inputs, and gives a logit for each of `classes`."""
        return self._trained().model

    @property
    def classes(self) -> list[str]:
        """The names of the model's outputs, in order."""
        return json.loads((self.folder / "schema.json").read_bytes())["classes"]

    def model_for(self, site: str) -> "nn.Module":
        """The network that the site was tested with, which is its own if the method keeps one."""
        return self._trained(site).model

    def predict(self, inputs: Any, *, site: str | None = None) -> "pd.DataFrame":
        """For unscaled inputs in memory or in files. The rows of a DataFrame keep their index."""
        import pandas as pd

        from fairfl_flower.inference.prediction import predict

        with holding(self._code):
            table = _frame(predict(self.folder, inputs, site=site))
        return table.set_axis(inputs.index) if isinstance(inputs, pd.DataFrame) else table

    def export(self, out: str | Path | None = None, *, site: str | None = None, raw: bool = False) -> Path:
        """Writes the model as ONNX."""
        from fairfl_flower.inference.export import export

        with holding(self._code):
            return export(self.folder, site=site, out=out, raw=raw)

    def _trained(self, site: str | None = None) -> "TrainedModel":
        from fairfl_flower.inference.trained import TrainedModel

        with holding(self._code):
            return TrainedModel.load(self.folder, site)

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        from fairfl_flower.spreadsheet import read_csv

        columns = pd.read_csv(self.folder / name, nrows=0).columns
        rows = [{key: cell or None for key, cell in row.items()} for row in read_csv(self.folder / name)]
        return _with_numbers(pd.DataFrame(rows, columns=columns), text=_NAMES)

    def _repr_html_(self) -> str:
        from fairfl_flower.report.breakdown import Breakdown
        from fairfl_flower.report.lead import lead

        title = (
            f"{self['strategy']} on {self['dataset']}: test results after {self['rounds_completed']} rounds"
        )
        found = [f"{each.headline} {each.detail}" for each in lead(Breakdown.read(self.folder))]
        return _html(title, self.sites, [*found, *self.get("warnings", ())], self.folder)


class Comparison(_Result):
    """`rows`, `failed` and `folder`. Its DataFrames name each row's strategy and varied settings."""

    @property
    def table(self) -> "pd.DataFrame":
        """comparison.csv: means over the seeds, differences from FedAvg, and verdicts."""
        return _frame(self["rows"])

    @property
    def joining(self) -> "pd.DataFrame":
        """joining.csv: each site's change from `alone` to each other method. Empty without `alone`."""
        from fairfl_flower.report.comparison import read_comparison

        return _frame(read_comparison(self.folder).joining_records())

    @property
    def runs(self) -> dict[str, Run]:
        """The completed runs, by their folders' names, such as `mwr/seed-0`."""
        return {name: run for name, (_, run) in self._completed.items()}

    @property
    def sites(self) -> "pd.DataFrame":
        """Each site's test results in every completed run."""
        return self._stacked("sites")

    @property
    def groups(self) -> "pd.DataFrame":
        """Each group's test results in every completed run."""
        return self._stacked("groups")

    @property
    def history(self) -> "pd.DataFrame":
        """The validation results by round of every completed run."""
        return self._stacked("history")

    @cached_property
    def _completed(self) -> dict[str, tuple[dict[str, Any], Run]]:
        from fairfl_flower.report.manifest import Manifest

        manifest, completed = Manifest.read(self.folder), {}
        for entry in manifest.entries:
            for seed in manifest.seeds:
                if (name := entry.run(seed)) not in self["failed"]:
                    summary = json.loads((self.folder / name / "summary.json").read_bytes())
                    run = Run(summary | {"folder": self.folder / name}, self._code)
                    completed[name] = {**entry.varied, "strategy": entry.strategy, "seed": seed}, run
        return completed

    def _stacked(self, table: str) -> "pd.DataFrame":
        return _frame(
            keys | row
            for keys, run in self._completed.values()
            for row in getattr(run, table).to_dict("records")
        )

    def _repr_html_(self) -> str:
        from fairfl_flower.report.comparison import read_comparison

        shown = [row for row in self["rows"] if row["site"] is None and row["metric"] in _HEADLINES]
        failed = [f"{run} failed: {error}" for run, error in self["failed"].items()]
        remarks = [*failed, *read_comparison(self.folder).caveats]
        table = _frame(shown).drop(columns="site")
        return _html("Test results over the seeds, and differences from fedavg", table, remarks, self.folder)


def _frame(rows: Iterable[Mapping[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows))


def _with_numbers(table: "pd.DataFrame", text: Iterable[str]) -> "pd.DataFrame":
    import pandas as pd

    for name in table.columns.difference(list(text)):
        with suppress(ValueError, TypeError):
            # Through Python's float, which unlike pandas' parser gives back the very number that was written.
            numbers = table[name].astype(object).astype(float)
            counts = pd.to_numeric(table[name])
            table[name] = counts if counts.dtype.kind in "ib" else numbers
    return table


def _html(title: str, table: "pd.DataFrame", remarks: Iterable[str], folder: Path) -> str:
    lines = [*remarks, f"The full report: {folder / 'report.html'}"]
    cells = table.to_html(index=False, na_rep="", float_format="{:.3f}".format, max_rows=60)
    return f"<p><b>{escape(title)}</b></p>{cells}" + "".join(f"<p>{escape(line)}</p>" for line in lines)
