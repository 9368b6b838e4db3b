"""Hosts in network namespaces of their own, on one switch that has no link to the machine's network.

It needs root and iproute2. Run as a program, this file is a slow and lossy cable.
"""

import asyncio
import fcntl
import os
import random
import struct
import subprocess
import sys
from contextlib import ExitStack

SWITCH = "switch"
TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


class Network(ExitStack):
    """As a `with` block, it takes everything down again."""

    def __init__(self):
        super().__init__()
        self.addresses, self._ports = {}, {}

    def namespace(self, host):
        return f"fairfl-{os.getpid()}-{host}"

    def on(self, host):
        """A command that runs another on that host."""
        return ["nsenter", f"--net=/run/netns/{self.namespace(host)}"]

    def add_alone(self, host):
        subprocess.run(["ip", "netns", "add", self.namespace(host)], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self.namespace(host)])
        self._ip(host, "link set lo up")

    def add(self, host, *, delay=0.0, loss=0.0):
        """`delay` in seconds, and `loss` as a share of the packets, each way. Returns the host's address."""
        if not self._ports:
            self.add_alone(SWITCH)
            self._ip(SWITCH, "link add hub up type bridge")
        self.add_alone(host)
        number = len(self._ports) + 1
        port = self._ports[host] = f"port{number}"
        if delay or loss:
            command = [*self.on(SWITCH), sys.executable, "-I", __file__, port, str(delay), str(loss)]
            cable = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            self.callback(cable.kill)
            cable.stdout.readline()
        else:
            self._ip(SWITCH, f"link add {port} type veth peer name cable")
        self._ip(SWITCH, f"link set cable netns {self.namespace(host)}")
        self._ip(SWITCH, f"link set {port} up master hub")
        self.addresses[host] = f"192.0.2.{number}"
        self._ip(host, f"address add {self.addresses[host]}/24 dev cable")
        self._ip(host, "link set cable up")
        return self.addresses[host]

    def plug(self, host, *, plugged):
        self._ip(SWITCH, f"link set {self._ports[host]} {'up' if plugged else 'down'}")

    def _ip(self, host, command):
        subprocess.run(["ip", "-n", self.namespace(host), *command.split()], check=True)


def be_cable(port, delay, loss):
    """What netem does, for kernels without it: carries Ethernet frames between two TAP devices."""
    loop, chance = asyncio.new_event_loop(), random.Random(port)
    # A device that is still down refuses a frame.
    loop.set_exception_handler(lambda *_: None)

    def carry(source, target):
        frame = os.read(source, 65536)
        if chance.random() >= loss:
            loop.call_later(delay, os.write, target, frame)

    ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
    for end, other, name in zip(ends, reversed(ends), (port, "cable"), strict=True):
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
        loop.add_reader(end, carry, end, other)
    print("ready", flush=True)
    loop.run_forever()


if __name__ == "__main__":
    be_cable(sys.argv[1], *map(float, sys.argv[2:]))
