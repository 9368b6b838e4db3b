"""What a run leaves for those that come after it: its inputs, provenance, lists and ledgers."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain

from fairfl_flower.datasets.cache import cache_root
from fairfl_flower.datasets.drift.usual import Usual
from fairfl_flower.datasets.history import digest_of
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting import rosters
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.federation.round import Round
from fairfl_flower.privacy.accounting import whole_budget
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.provenance import (
    PROVENANCE,
    Lineage,
    Origin,
    Provenance,
    model_name,
    origin_of,
    read_provenance,
)
from fairfl_flower.runtime.against_earlier import against_earlier
from fairfl_flower.runtime.earlier import EarlierRun, unlisted_sites
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.starting_weights import overlap_warnings
from fairfl_flower.storage import load_state, save_state, write_atomically
from fairfl_flower.trees import Tree

PACKAGES = ("fairfl-flower", "flwr", "torch", "numpy", "pandas")
LEDGERS, KIND = "ledgers.safetensors", "ledgers"


def leave_records(
    folder: RunFolder, descriptions: Mapping[str, Description], closing: Round, summary: Tree
) -> None:
    """Once the model is written. What the run owes to an earlier one is added to the summary."""
    experiment, schema = folder.experiment, closing.federation.schema.crossed()
    usual = Usual.of(schema, descriptions.values(), noised=experiment.privacy.epsilon is not None)
    rows = max(sum(each.examples for each in descriptions.values()), 1)
    usual.with_unknown(closing.unknown_categories.values(), rows).save(folder.path)
    earlier, is_whole = EarlierRun.continued_by(experiment), summary["status"] == "completed"
    write_provenance(folder, descriptions, earlier)
    sites = None if folder.is_deployed else simulated_sites(experiment)
    summary["warnings"] += overlap_warnings(experiment, schema, sites)
    if sites and is_whole:
        _keep_for_simulated_sites(folder, sites, earlier)
    if earlier:
        summary["continues"] = {"run": str(earlier.path), "without_epsilon": earlier.is_unprotected}
        summary["notes"][:0] = earlier.notes(schema, descriptions)
        summary["warnings"] += earlier.warnings(schema, descriptions, experiment, folder.is_deployed)
    if earlier and is_whole:
        unlisted = unlisted_sites(earlier.lineage, descriptions, folder.is_deployed)
        summary["against_earlier"] = against_earlier(closing, unlisted, copies=summary["shared_test_set"])


def write_provenance(
    folder: RunFolder,
    descriptions: Mapping[str, Description],
    earlier: EarlierRun | None = None,
    evaluates: Origin | None = None,
) -> None:
    lineage = Lineage(last_runs={} if evaluates else dict.fromkeys(descriptions, folder.experiment_id))
    if earlier:
        before = earlier.lineage
        away = {site: run for site, run in before.last_runs.items() if site not in descriptions}
        unlisted = [*before.unlisted, *unlisted_sites(before, descriptions, folder.is_deployed)]
        lineage = Lineage(last_runs=lineage.last_runs | away, unlisted=list(dict.fromkeys(unlisted)))
    provenance = Provenance(
        date=datetime.now(UTC).replace(microsecond=0),
        model=model_name(folder.path / "model.safetensors"),
        software={name: version(name) for name in PACKAGES} | {"python": platform.python_version()},
        data=_digests(folder, descriptions),
        continues=origin_of(earlier.path) if earlier else None,
        evaluates=evaluates,
        lineage=lineage,
    )
    write_atomically(folder.path / PROVENANCE, provenance.model_dump_json(indent=1))


def _digests(folder: RunFolder, descriptions: Mapping[str, Description]) -> dict[str, str | None]:
    """Under privacy.epsilon there are none: even a keyed one would show that a record has come or gone."""
    if folder.is_deployed or folder.experiment.privacy.epsilon is not None:
        return {site: view.history.digest if view.history else None for site, view in descriptions.items()}
    sites = simulated_sites(folder.experiment)
    key_folder = cache_root() if _promises_privacy(folder) else None
    return {site: digest_of(sites[site], key_folder) for site in descriptions}


def _promises_privacy(folder: RunFolder) -> bool:
    """Then nothing in the folder may let a guess at a record be tested."""
    privacy = folder.experiment.privacy
    return bool(privacy.model_dump(exclude_defaults=True, exclude={"delta", "max_grad_norm"}))


def _keep_for_simulated_sites(
    folder: RunFolder, sites: Mapping[str, SiteData], earlier: EarlierRun | None
) -> None:
    """Their own folders go when the run completes. A deployed site's never does."""
    listings: Iterable[rosters.Listing] = rosters.listings_of(sites.values(), folder.experiment_id)
    if folder.experiment.privacy.epsilon is not None:
        # They drew their splits in secret.
        listings = chain(
            *(rosters.read_roster(each.folder / rosters.ROSTER) for each in folder.simulated_states)
        )
    inherited = rosters.roster_of(earlier.path) if earlier else []
    # A private run's list stays out of the folders of those that continue it.
    was_apart = earlier and read_provenance(earlier.path) and not rosters.in_run_folder(earlier.path).exists()
    if _promises_privacy(folder) or (inherited and was_apart):
        rosters.enrol_apart(folder.path, chain(listings, inherited))
    else:
        rosters.enrol(rosters.in_run_folder(folder.path), chain(listings, inherited))
    files = {site: folder.simulated_sites / str(number) / LEDGER_FILE for number, site in enumerate(sites)}
    ledgers = _ledgers_of(earlier) | {site: file.read_text() for site, file in files.items() if file.exists()}
    if ledgers:
        save_state(folder.checkpoints / LEDGERS, KIND, ledgers)


def hand_down_ledgers(folder: RunFolder, sites: Sequence[str]) -> None:
    """To the simulated sites of a run that continues another, before they spend anything."""
    if folder.is_evaluation or not (earlier := EarlierRun.continued_by(folder.experiment)):
        return
    ledgers = _ledgers_of(earlier)
    for number, site in enumerate(sites):
        file, spent = (
            folder.simulated_sites / str(number) / LEDGER_FILE,
            earlier.summary["privacy"].get(site, {}),
        )
        if file.exists():
            continue
        if site in ledgers:
            write_atomically(file, ledgers[site], private=True)
        elif (total := spent.get("all_runs")) and total["epsilon"]:
            # That run kept no ledger, but its summary has the total.
            with Ledger(file).amending() as entries:
                unit = total.get("unit", "record")
                entries.add("earlier runs", unit, [whole_budget(total["epsilon"], total["delta"])])


def _ledgers_of(earlier: EarlierRun | None) -> dict[str, str]:
    file = earlier.folder.checkpoints / LEDGERS if earlier else None
    return load_state(file, KIND) if file and file.exists() else {}
