"""`dataset.folds`: a run for each fold, and a last one on all the data, which pools their results."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

from fairfl_flower.datasets.names import some
from fairfl_flower.errors import RunFailed, UserError, as_failure
from fairfl_flower.federation.decision import MORE_CASES
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.runtime import progress
from fairfl_flower.runtime.results import Standing
from fairfl_flower.runtime.rounds import RoundLoop
from fairfl_flower.runtime.run_folder import FoldFolder, RunFolder
from fairfl_flower.security.sealed_grid import SealedGrid, Traffic
from fairfl_flower.storage import load_state, save_state
from fairfl_flower.trees import Tree

KIND = "fold's results"


def cross_validate(grid: SealedGrid, folder: RunFolder) -> None:
    rounds, quorum = folder.experiment.training.rounds, grid.opening_quorum
    for place, stage in enumerate(folder.stages):
        if stage.completed:
            continue
        if place:
            # The first fold settles who takes part, and with that the groups.
            grid.narrow_to(list((folder.folds[0].summary or {})["sites"]))
            grid.opening_quorum = quorum if stage.checkpoint_file.exists() else 1
        grid.traffic = Traffic()
        with progress.after(place * rounds, folder.experiment.planned_rounds):
            if isinstance(stage, FoldFolder):
                _run_fold(grid, stage)
            else:
                FinalFit(grid, folder).run()


def _run_fold(grid: SealedGrid, fold: FoldFolder) -> None:
    dataset = fold.experiment.dataset
    try:
        fold.save_config()
        FoldLoop(grid, fold).run()
    except (RunFailed, UserError) as error:
        raise as_failure(error, f"Fold {dataset.fold} of {dataset.folds}: {error}") from error
    for state in fold.simulated_states:
        shutil.rmtree(state.folder, ignore_errors=True)


class FoldLoop(RoundLoop):
    folder: FoldFolder

    def close(self, earlier_events: list[Tree]) -> None:
        super().close(earlier_events)
        sites = {site: results.to_tree() for site, results in self.tested.items()}
        groups = list(self.strategy.federation.schema.crossed().groups)
        save_state(
            self.folder.results_file,
            KIND,
            {"groups": groups, "sites": sites, "withheld": self.strategy.round.withheld},
        )


class FinalFit(RoundLoop):
    """Has no test examples of its own."""

    def __init__(self, grid: SealedGrid, folder: RunFolder) -> None:
        super().__init__(grid, folder)
        self.summaries = [fold.summary or {} for fold in folder.folds]
        self.pooled: dict[str, SiteResults] = {}
        # Site -> the folds for which it sent no results.
        self.gaps: dict[str, list[int]] = {}
        groups = list(self.strategy.federation.schema.crossed().groups)
        classes = len(self.strategy.federation.task.outcomes)
        for number, fold in enumerate(folder.folds, 1):
            stored = load_state(fold.results_file, KIND)
            if stored["groups"] != groups:
                raise UserError(f"The classes or groups have changed since fold {number}. Start a new run.")
            for site in self.descriptions:
                if site not in stored["sites"] and site not in stored.get("withheld", ()):
                    self.gaps.setdefault(site, []).append(number)
            for site, tree in stored["sites"].items():
                results = SiteResults.from_tree(tree, len(groups), classes)
                self.pooled[site] = self.pooled[site] + results if site in self.pooled else results

    def close(self, earlier_events: list[Tree]) -> None:
        super().close(earlier_events)
        self.tested = self.pooled

    def standing(self) -> Standing:
        own, count = super().standing(), len(self.summaries)
        note = (
            f"The results are pooled over {count} folds: each record was tested once, by a model that had "
            "not seen it. The model in this folder, and the curves, are from a last run on all the records."
        )
        undecided = [
            k for k, each in enumerate(self.summaries, 1) if each["decision"] and not each["decision"]["rule"]
        ]
        return replace(
            own,
            notes=[note, *own.notes],
            events=[*self._events(), *own.events],
            warnings=[
                f"{site} sent no results for fold {some(folds)}, so those records are in no figure."
                for site, folds in self.gaps.items()
            ]
            + [f"decision could not be fitted in fold {some(undecided)}. {MORE_CASES}"] * bool(undecided),
            cost={key: sum(each["cost"][key] for each in self.summaries) + own.cost[key] for key in own.cost},
            entries={"folds": [_figures(each["overall"] or {}) for each in self.summaries]},
        )

    def _events(self) -> Iterator[Tree]:
        for number, summary in enumerate(self.summaries, 1):
            for event in summary["events"]:
                yield event | {"fold": number, "text": f"in fold {number}, {event['text']}"}


def _figures(overall: Tree) -> Tree:
    """Those of one fold, over all sites, that are single numbers."""
    return {name: value for name, value in overall.items() if isinstance(value, float)}
