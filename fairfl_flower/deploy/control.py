"""The SuperLink's Control API, on loopback.

It uses Flower's private client, because each call of the `flwr` command takes seconds.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.proto import control_pb2 as calls
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.control import ControlHttpClient

from fairfl_flower.deploy.processes import loopback_without_proxy
from fairfl_flower.deploy.server_folder import ServerFolder


class ServerDown(Exception):
    """No SuperLink of this federation answers."""


class Node(NamedTuple):
    id: int
    site: str
    public_key: str
    connected: bool


class Control:
    def __init__(self, folder: ServerFolder, address: str) -> None:
        os.environ.update(loopback_without_proxy())
        self._client = ControlHttpClient.from_server_address(
            address, False, folder.authority.read_bytes(), interceptors=[]
        )

    def nodes(self) -> list[Node]:
        with _reaching():
            listed = self._client.ListNodes(calls.ListNodesRequest()).nodes_info
        return [
            Node(node.node_id, node.name, node.public_key.decode(), node.status == "online")
            for node in listed
            if node.status != "unregistered"
        ]

    def register(self, site: str, public_key: str) -> None:
        with _reaching():
            self._client.RegisterNode(calls.RegisterNodeRequest(public_key=public_key.encode(), name=site))

    def unregister(self, node: int) -> None:
        with _reaching():
            self._client.UnregisterNode(calls.UnregisterNodeRequest(node_id=node))

    def start_run(self, files: Mapping[str, str]) -> int:
        """Of the Flower app that these files make up."""
        content, _ = build_fab_from_files({name: text.encode() for name, text in files.items()})
        request = calls.StartRunRequest(
            fab=Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        )
        with _reaching():
            return self._client.StartRun(request).run_id

    def ending(self, run: int) -> str | None:
        """Flower's account of how a run ended, or None while it lasts."""
        with _reaching():
            status = self._client.ListRuns(calls.ListRunsRequest(run_id=run)).run_dict[run].status
        return (status.details or status.sub_status) if status.status == "finished" else None

    def stop_run(self, run: int) -> None:
        """It may have ended already, or the server with it."""
        with suppress(httpx.HTTPError):
            self._client.StopRun(calls.StopRunRequest(run_id=run))


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise ServerDown(str(error)) from error
