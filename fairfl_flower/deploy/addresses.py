"""HOST:PORT, as people type it."""

import ipaddress
import re
import socket
from typing import NamedTuple, Self
from urllib.parse import urlsplit

DEFAULT_PORT = 9443
LOOPBACK = "127.0.0.1"


class HostPort(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        fault = ValueError(f"should be HOST:PORT, such as fl.example.org:{DEFAULT_PORT}")
        try:
            parts = urlsplit("//" + text.strip().lower().removeprefix("https://").removesuffix("/"))
            host, port = parts.hostname or "", DEFAULT_PORT if parts.port is None else parts.port
        except ValueError:
            raise fault from None
        extras = parts.path or parts.query or parts.fragment or "@" in parts.netloc
        if extras or not port or not re.fullmatch(r"[a-z0-9._:-]{1,253}", host):
            raise fault
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def listener(self) -> "HostPort":
        """Where a server with this address listens: on every interface, unless the address is loopback."""
        try:
            address = ipaddress.ip_address(LOOPBACK if self.host == "localhost" else self.host)
        except ValueError:
            return HostPort("0.0.0.0", self.port)
        everywhere = "::" if address.version == 6 else "0.0.0.0"
        return HostPort(str(address) if address.is_loopback else everywhere, self.port)


def free_loopback_address() -> HostPort:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return HostPort(*probe.getsockname())
