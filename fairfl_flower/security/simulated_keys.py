"""Keys for simulated sites: made for one run, in a private folder that goes when the run ends."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from flwr.app import Context

from fairfl_flower.security.cipher import new_key
from fairfl_flower.security.site_mod import Credentials
from fairfl_flower.storage import writing


@contextmanager
def simulated_keys(context: Context, sites: Sequence[str], state_root: Path) -> Iterator[dict[str, bytes]]:
    """The server's copy of each site's key. The nodes find theirs by the run id."""
    keys = {site: new_key() for site in sites}
    entries = [
        [site, key.hex(), str(state_root / str(number))] for number, (site, key) in enumerate(keys.items())
    ]
    folder = _folder(context)
    folder.mkdir(mode=0o700)
    try:
        with writing(folder):
            (folder / "sites.json").write_text(json.dumps(entries))
        yield keys
    finally:
        shutil.rmtree(folder)


def hosted_sites(context: Context) -> dict[str, Credentials]:
    """Sites are dealt to the nodes in turn, so an experiment runs the same on any number of nodes."""
    node, nodes = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    return dict(_credentials(_folder(context))[node::nodes])


@lru_cache(maxsize=1)
def _credentials(folder: Path) -> list[tuple[str, Credentials]]:
    entries = json.loads((folder / "sites.json").read_text())
    return [
        (site, Credentials(bytes.fromhex(key), Path(home), short_lived=True)) for site, key, home in entries
    ]


def _folder(context: Context) -> Path:
    """The run config may name a parent folder that all hosts of a Ray cluster share."""
    parent = str(context.run_config.get("keys", "")) or tempfile.gettempdir()
    return Path(parent) / f".fairfl-keys-{context.run_id}"
