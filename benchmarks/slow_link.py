"""A checkpoint over a slow link, beside the time that its bytes alone would take.

Arguments: cases of megabytes,Mbit/s[,flag of node1]. Node3 reaches its peers through one proxy
that limits the rate and adds 25 ms each way, while the other three go on with their rounds.
"""

import asyncio
import sys
import threading
import time

from benchmarks.rounds import cluster
from dflc_node.cluster.ports import free_ports
from dflc_node.home.home import Home

DELAY = 0.025


class Link:
    def __init__(self, rate):
        self.rate, self.free_at = rate, 0.0

    async def carry(self, reader, writer):
        loop = asyncio.get_running_loop()
        while data := await reader.read(8192):
            self.free_at = max(self.free_at, loop.time() - 0.02) + len(data) / self.rate
            await asyncio.sleep(self.free_at - loop.time())
            loop.call_later(DELAY, writer.write, data)
        loop.call_later(DELAY, writer.close)


async def proxy(ports, rate):
    up, down = Link(rate), Link(rate)

    def forward(target):
        async def serve(reader, writer):
            theirs = await asyncio.open_connection("127.0.0.1", target)
            ways = up.carry(reader, theirs[1]), down.carry(theirs[0], writer)
            await asyncio.gather(*ways, return_exceptions=True)

        return serve

    for port, target in ports.items():
        await asyncio.start_server(forward(target), "127.0.0.1", port)
    await asyncio.Future()


for case in sys.argv[1:] or ("10,10", "10,10,drip", "2,1", "2,1,drip"):
    megabytes, rate, *flags = case.split(",")
    with cluster(4, f"task.megabytes={megabytes}", "site.seconds=1", "grace.join=1") as nodes:
        first = free_ports(3)
        ports = {first + index: nodes.port + 2 * index for index in range(3)}
        work = proxy(ports, float(rate) * 1e6 / 8)
        threading.Thread(target=asyncio.run, args=(work,), daemon=True).start()
        nodes.start([0, 2])
        nodes.start([1], *(f"--byzantine={flag}" for flag in flags))
        nodes.reach(4, [0, 1, 2])
        peers = ",".join(f"127.0.0.1:{port}" for port in (*ports, nodes.port + 6))
        nodes.start([3], f"--set=peers={peers}")
        nodes.wait(lambda: "connected to" in nodes.log(3), "a connection")
        started = time.monotonic()
        nodes.wait(lambda: "caught up" in nodes.log(3), "the checkpoint", patience=900)
        seconds, home = time.monotonic() - started, Home(nodes.home(3))
        nodes.wait(lambda home=home: home.ledger().final, "its commit")
        needs = (ledger := home.ledger()).state(ledger.final).needs
        size = sum((home.path / "blobs" / digest.hex()).stat().st_size for digest in needs)
        least = size * 8 / (float(rate) * 1e6)
        print(
            f"{size / 1e6:.1f} MB at {rate} Mbit/s {' '.join(flags)}: {seconds:.1f} s, "
            f"{seconds / least:.2f} times the link's {least:.1f} s",
            flush=True,
        )
