"""Each node in a network namespace of its own, with real packets delayed, lost or cut off.

They need root and iproute2. A thread routes between TUN devices, since not every kernel has netem.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress

import pytest

pytestmark = pytest.mark.soak

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
HOSTS = [f"10.77.0.{i + 1}" for i in range(4)]


class Router:
    def __init__(self, cleanup):
        self.delay, self.loss, self.sides = 0, 0, [0] * 4
        self.dropped = 0
        self.names = [f"dflc{os.getpid()}n{i}" for i in range(4)]
        self._tuns = [self._plug(cleanup, *both) for both in zip(self.names, HOSTS, strict=True)]
        self._stop = threading.Event()
        thread = threading.Thread(target=self._route)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(self._stop.set)

    @staticmethod
    def _plug(cleanup, name, host):
        def ip(command):
            subprocess.run(["ip", *command.split()], check=True)

        tun = os.open("/dev/net/tun", os.O_RDWR)
        cleanup.callback(os.close, tun)
        fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
        ip(f"netns add {name}")
        cleanup.callback(ip, f"netns delete {name}")
        ip(f"link set {name} netns {name}")
        ip(f"-n {name} address add {host}/24 dev {name}")
        ip(f"-n {name} link set {name} up")
        return tun

    def _route(self):
        rng, under_way = random.Random(0), deque()
        while not self._stop.is_set():
            for tun in select.select(self._tuns, [], [], 0.002)[0]:
                packet, source = os.read(tun, 2**16), self._tuns.index(tun)
                target = packet[19] - 1  # the last byte of an IPv4 destination
                if packet[0] >> 4 != 4 or target not in range(4):
                    continue
                if rng.random() < self.loss or self.sides[source] != self.sides[target]:
                    self.dropped += 1
                else:
                    under_way.append((time.monotonic() + self.delay, target, packet))
            while under_way and under_way[0][0] <= time.monotonic():
                _, target, packet = under_way.popleft()
                with suppress(OSError):
                    os.write(self._tuns[target], packet)

    def start(self, nodes):
        for index, name in enumerate(self.names):
            nodes.start([index], prefix=["ip", "netns", "exec", name])


@pytest.fixture
def router():
    with ExitStack() as cleanup:
        yield Router(cleanup)


def test_rounds_go_on_with_delay_and_loss(router, cluster):
    router.delay, router.loss = 0.1, 0.01
    nodes = cluster(4, "task.megabytes=0.25", hosts=",".join(HOSTS))
    router.start(nodes)
    nodes.reach(20)
    assert router.dropped > 20
    assert nodes.history()[-1]["excluded"] == []
    assert [nodes.alarms(i) for i in range(4)] == [[]] * 4
    lines = [line for line in nodes.lines(0)[:20] if "time" in line]
    seconds = (lines[-1]["time"] - lines[0]["time"]) / (lines[-1]["round"] - lines[0]["round"])
    print(f"{seconds:.2f} s a round, {sum(len(line['subset']) for line in lines)} of 80 updates")


def test_a_partition_finalises_nothing_and_heals_by_itself(router, cluster):
    nodes = cluster(4, "site.seconds=0.2", hosts=",".join(HOSTS))
    router.start(nodes)
    nodes.reach(3)
    router.sides = [0, 0, 1, 1]
    under_way = max(map(nodes.round, range(4))) + 2  # decided, and perhaps not yet written
    nodes.wait(lambda: all(nodes.log(i).count("nothing came") == 2 for i in range(4)), "the losses")
    before = list(map(nodes.round, range(4)))
    nodes.wait(lambda: nodes.log(0).count("has been waiting") >= 2, "the stall")
    assert list(map(nodes.round, range(4))) == before
    assert max(before) <= under_way
    router.sides, healed = [0] * 4, time.monotonic()
    nodes.reach(max(before) + 1)
    print(f"the next round was final {time.monotonic() - healed:.1f} s after the partition ended")
    nodes.reach(max(before) + 5)
    assert nodes.history()[-1]["excluded"] == []
