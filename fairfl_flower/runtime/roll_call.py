"""The opening of a run: which sites take part, and what data they hold."""

from fairfl_flower.clients.protocol import DESCRIBE
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.errors import UserError
from fairfl_flower.federation.exchange import Exchange
from fairfl_flower.protocol.sums import ADVERT
from fairfl_flower.runtime.cross_check import check_at_opening
from fairfl_flower.runtime.earlier import briefing_of
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.secagg.group import Advert
from fairfl_flower.trees import Tree


def call_roll(
    grid: SealedGrid, folder: RunFolder, checkpoint: Tree | None, adverts: Tree | None = None
) -> dict[str, Description]:
    """The run's sites are those that describe their data at its start: its groups are the union of theirs.

    They stay its sites when it is resumed, whoever answers then. Their first public keys for secure
    aggregation are put in `adverts`.
    """
    runtime = folder.experiment.runtime
    stored = checkpoint["descriptions"] if checkpoint else {}
    known = {site: Description.model_validate(tree) for site, tree in stored.items()}
    grid.narrow_to(list(known) or grid.sites)
    grid.connect(runtime.connect_timeout)
    briefing = briefing_of(folder).to_record()
    exchange = Exchange(grid, grid.sites, briefing, 0, grid.opening_quorum, runtime.round_timeout)
    replies = exchange.send(exchange.request(site, DESCRIBE, {}) for site in grid.sites)

    def parse(site: str, tree: Tree) -> Description:
        if (advert := tree.pop(ADVERT, None)) and adverts is not None:
            adverts[site] = Advert.model_validate(advert).model_dump(exclude_none=True)
        return Description.model_validate(tree)

    described = exchange.collect(replies, parse)
    for site, before in known.items():
        if not before.of_same_data(described.get(site, before)):
            raise UserError(
                f"The data of {site} has changed since the run began. Restore it, or start a new run."
            )
    if not known:
        folder.save_left_out({event["site"]: event["text"] for event in exchange.events})
        grid.narrow_to(list(described))
        check_at_opening(folder, described)
    return known or described


def left_out_notes(folder: RunFolder) -> list[str]:
    sites_by_reason: dict[str, list[str]] = {}
    for site, reason in folder.left_out.items():
        sites_by_reason.setdefault(reason.rstrip("."), []).append(site)
    return [
        f"{some(sites)} took no part, so no figure here covers the groups there. At the start: {reason}."
        for reason, sites in sites_by_reason.items()
    ]
