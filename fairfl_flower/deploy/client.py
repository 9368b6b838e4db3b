"""`fairfl client`: checks the site's data, then keeps a SuperNode connected and answers its messages."""

import json
import logging
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from fairfl_flower.datasets import BUILT_IN as READERS
from fairfl_flower.deploy.addresses import HostPort, free_loopback_address
from fairfl_flower.deploy.bundle import BUNDLE, Bundle
from fairfl_flower.deploy.news import News
from fairfl_flower.deploy.processes import flower_environment, running
from fairfl_flower.deploy.site_template import AUTHORITY, NODE_KEY, SEALING_KEY
from fairfl_flower.deploy.tasks import Died, answer_message, in_fork, start_template
from fairfl_flower.errors import RunFailed, UserError

# Between starts of the SuperNode: doubled after each that did not connect.
FIRST_PAUSE, LONGEST_PAUSE = 1, 15

logger = logging.getLogger(__name__)


def run_site(path: Path, server: HostPort | None = None) -> NoReturn:
    """Until it is interrupted. Raises UserError, before it connects, for what is wrong at the site."""
    bundle = Bundle.open(path)
    if server:
        moved = {
            name: each.model_copy(update={"server": str(server)}) for name, each in bundle.offers.items()
        }
        bundle = Bundle(bundle.folder, moved)
    _check_keys(bundle)
    os.umask(0o077)
    with _sole_client(bundle):
        os.environ.update(flower_environment(bundle.state / "flwr"), FLWR_LOG_LEVEL="INFO")
        reader = READERS.get(bundle.terms.dataset.name, "fairfl_flower.datasets.own")
        start_template(reader.partition(":")[0])
        try:
            logger.info("%s holds %s.", bundle.terms.name, in_fork(_check_site, path))
        except Died as death:
            raise RunFailed(f"The data could not be checked: {death}, perhaps for lack of memory.") from None
        news, pause = News(bundle), FIRST_PAUSE
        while True:
            pause = FIRST_PAUSE if _attend(path, bundle, news) else min(2 * pause, LONGEST_PAUSE)
            time.sleep(pause)


def _attend(path: Path, bundle: Bundle, news: News) -> bool:
    """One life of the SuperNode, which ends when it is refused or the server restarts. True if it got in."""
    local = free_loopback_address()
    news.message_waits.clear()
    with running(_supernode_command(path, bundle, local), os.environ, subprocess.PIPE) as node:
        (follower := threading.Thread(target=news.follow, args=[node.stdout], daemon=True)).start()
        try:
            while node.poll() is None:
                if news.message_waits.wait(timeout=0.5):
                    news.message_waits.clear()
                    answer_message(local)
        except Exception as error:
            logger.warning("A message could not be answered, so the SuperNode starts again: %s", error)
    follower.join()
    return news.got_in


def _supernode_command(path: Path, bundle: Bundle, local: HostPort) -> list[object]:
    return [
        "flower-supernode",
        *("--superlink", bundle.terms.server, "--root-certificates", bundle.folder / AUTHORITY),
        *("--auth-supernode-private-key", bundle.folder / NODE_KEY),
        *("--isolation", "process", "--host", local.host, "--port", local.port),
        *("--node-config", f"{BUNDLE}={json.dumps(str(path.absolute()), ensure_ascii=False)}"),
    ]


@contextmanager
def _sole_client(bundle: Bundle) -> Iterator[None]:
    try:
        bundle.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(bundle.state / "client.lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another `fairfl client` is using {bundle.state}.") from None
    except OSError as error:
        raise UserError(
            f"Cannot write in {bundle.state}: {error.strerror}. Set `state` in the site file to a folder "
            "that is yours."
        ) from error
    with lock:
        bundle.health_file.unlink(missing_ok=True)
        try:
            yield
        finally:
            bundle.health_file.unlink(missing_ok=True)


def _check_keys(bundle: Bundle) -> None:
    if not any((bundle.folder / name).exists() for name in (NODE_KEY, SEALING_KEY)):
        raise UserError(f"{bundle.folder} has no key yet. Make one: fairfl enrol {bundle.folder}")
    for check in (bundle.sealing_key, bundle.identity, bundle.authority_key):
        check()
    if not bundle.made_own_key:
        logger.warning(
            "The server made this site's keys, so whoever has had a copy of them can pose as the site. For "
            "a key that never leaves this machine: fairfl enrol BUNDLE --replace"
        )


def _check_site(path: Path) -> str:
    from fairfl_flower.deploy.site_data import check_site

    return check_site(Bundle.open(path))
