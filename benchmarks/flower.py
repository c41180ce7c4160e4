"""dflc beside Flower's fastest path: one trusted server, gRPC, TLS and FedAvg, with no training.

`python -m benchmarks.flower [N:MEGABYTES ...]`. Both are timed in this one run, in turn.
"""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from dflc_node.cluster.ports import free_ports
from dflc_node.lab.bench import measure as bench
from dflc_node.tasks.builtin.synthetic import TENSORS

SIZES = ["4:0.25", "4:2", "4:11.8", "4:45", "7:45", "13:45"]
WARM_UP = 2


def arrays(megabytes):
    rng = np.random.default_rng()
    return [rng.random(int(megabytes * 1e6 / 4 / TENSORS), np.float32) for _ in range(TENSORS)]


def serve(pem, port, megabytes, nodes, rounds):
    import resource

    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, start_server, strategy

    ends = []
    fed_avg = strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=nodes,
        min_available_clients=nodes,
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters(arrays(megabytes)),
        fit_metrics_aggregation_fn=lambda _: ends.append(time.monotonic()) or {},
    )
    start_server(
        server_address=f"127.0.0.1:{port}",
        config=ServerConfig(WARM_UP + rounds),
        strategy=fed_avg,
        certificates=(pem, pem, pem),
    )
    assert len(ends) == WARM_UP + rounds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(median(np.diff(ends[WARM_UP - 1 :])), peak)


def take_part(pem, port, megabytes, *_):
    from flwr.client import NumPyClient, start_client

    fixed = arrays(megabytes)
    client = type("Idle", (NumPyClient,), {"fit": lambda *_: (fixed, 1, {})})().to_client()
    start_client(server_address=f"127.0.0.1:{port}", client=client, root_certificates=pem)


def certificate():
    from ipaddress import ip_address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=bench")
    valid = [datetime.now(UTC) + timedelta(days) for days in (-1, 1)]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    here = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    signed = builder.add_extension(here, False).sign(key, hashes.SHA256()).public_bytes(pem)
    return signed + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)


def flower(nodes, megabytes, rounds):
    """The median seconds a round, and the server's peak memory."""
    env = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "no_proxy": "127.0.0.1"}
    with TemporaryDirectory() as folder:
        Path(folder, "pem").write_bytes(certificate())
        arguments = [f"{folder}/pem", *map(str, (free_ports(1), megabytes, nodes, rounds))]

        def start(role):
            command = [sys.executable, "-m", "benchmarks.flower", role, *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            return subprocess.Popen(command, env=env | {"FLWR_HOME": folder}, **pipes)

        processes = [start("serve")]
        try:
            while not listening(arguments[1]) and processes[0].poll() is None:
                time.sleep(0.1)
            processes += [start("take_part") for _ in range(nodes)]
            return tuple(map(float, processes[0].communicate()[0].split()))
        finally:
            for process in processes:
                process.kill()
                process.wait()


def listening(port):
    import psutil

    return any(c.status == "LISTEN" and c.laddr.port == int(port) for c in psutil.net_connections())


def main(sizes):
    print(
        "| N | MB | Flower, s | its server, MB | dflc, s | a node, MB | ratio | on disk | int16 |"
    )
    for nodes, megabytes in ((int(n), float(mb)) for n, mb in (s.split(":") for s in sizes)):
        rounds = int(np.clip(500 / (nodes * megabytes), 4, 200))
        theirs, server = flower(nodes, megabytes, rounds)
        ours, disk, wide = (
            bench.measure(nodes, megabytes, settings, rounds=rounds, folder=folder)
            for settings, folder in (((), "/dev/shm"), ((), "."), (["codec=int16"], "/dev/shm"))
        )
        cells = [nodes, megabytes, theirs, server / 1e6, ours.seconds, ours.memory / 1e6]
        cells += [theirs / ours.seconds, disk.seconds, wide.seconds]
        left_out = "" if ours.included == 1 else f" (only {ours.included:.0%} of updates were in)"
        print("|", " | ".join(f"{cell:.4g}" for cell in cells), f"|{left_out}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in (["serve"], ["take_part"]):
        role, pem, port, megabytes, *counts = sys.argv[1:]
        globals()[role](Path(pem).read_bytes(), port, float(megabytes), *map(int, counts))
    else:
        main(sys.argv[1:] or SIZES)
