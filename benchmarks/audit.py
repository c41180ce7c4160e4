"""`status`, `export` and `verify` on a ledger of 10,000 rounds.

The ledger is made in one process, by the real step, signatures and storage, from empty updates.
"""

import time

from benchmarks.rounds import cluster
from dflc_node.home.home import Home
from dflc_node.ledger.transition import Transition
from dflc_node.storage.disk import Disk
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.messages import Certificate
from tests.system.harness import dflc

ROUNDS = 10_000


def fill(nodes):
    homes = [Home(nodes.home(i)) for i in range(nodes.count)]
    genesis = homes[0].genesis
    signers = [home.keys.identity_in(genesis, home.index, in_memory).signer for home in homes]
    disk, transition = (
        Disk(homes[0].path, genesis, 0),
        Transition(genesis, in_memory),
    )
    payloads = dict.fromkeys(range(nodes.count), in_memory([transition.payloads.trailer(1, ())]))
    snapshot = disk.snapshot(0)
    for round in range(1, ROUNDS + 1):
        snapshot = transition.apply(snapshot, payloads)
        digest, quorum = snapshot.state.digest, signers[: genesis.membership.quorums.one_honest]
        signatures = tuple((s.index, s.attest(round, digest).signature) for s in quorum)
        disk.ledger.append([snapshot.state, Certificate(round, digest, signatures)])
    disk.close()


for count in (4, 13):
    with cluster(count, "task.megabytes=11.8") as nodes:
        fill(nodes)
        home, model = nodes.home(0), nodes.folder / "model.safetensors"
        commands = {
            "status": ("status", home),
            "export": ("export", home, model),
            "verify HOME": ("verify", home),
            "verify MODEL": ("verify", model, "--genesis", home / "genesis.json"),
        }
        for name, command in commands.items():
            started = time.monotonic()
            dflc(*command, check=True)
            print(f"N={count} {name:13} {time.monotonic() - started:.2f} s", flush=True)
