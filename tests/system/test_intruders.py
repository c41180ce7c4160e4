"""Strangers and impostors get nowhere, and do not stop rounds."""

import resource
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest

from dflc_node.home.home import Home
from dflc_node.network.certificate import new_identity
from dflc_node.wire import frames
from dflc_node.wire.messages import PROTOCOL_VERSION, Channel, Hello, Process, Proposal
from dflc_node.wire.signing import Signer


@pytest.fixture
def nodes(cluster):
    """Three of four members run. The tests hold the fourth's keys."""
    nodes = cluster(4, "grace.join=0", "site.seconds=0.05")
    nodes.start([0, 1, 2])
    nodes.reach(1, [0, 1, 2])
    return nodes


def greet(nodes, pem, channel=Channel.VOTES, version=ssl.TLSVersion.TLSv1_3):
    """A connection to node0, and its answer to a hello."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = version
    if pem:
        context.load_cert_chain(pem)
    hello = Hello(PROTOCOL_VERSION, Home(nodes.home(0)).genesis.digest, channel)
    with suppress(ssl.SSLError, ConnectionError):
        connection = context.wrap_socket(socket.create_connection(("127.0.0.1", nodes.port), 60))
        connection.sendall(frames.frame(hello) + frames.frame(Process(bytes(16))))
        return connection, connection.recv(100)
    return None, b""


def test_only_a_members_certificate_over_tls_1_3_is_answered(nodes, tmp_path):
    (tmp_path / "stranger.pem").write_text("".join(new_identity()))
    member = nodes.home(3) / "tls.pem"
    assert greet(nodes, member)[1]
    assert not greet(nodes, member, version=ssl.TLSVersion.TLSv1_2)[1]
    assert not greet(nodes, tmp_path / "stranger.pem")[1]
    assert not greet(nodes, None)[1]
    nodes.wait(lambda: nodes.metric(0, "dflc_strangers_total") >= 3, "the count")
    nodes.reach(nodes.round(0) + 3, [0])
    assert "Traceback" not in nodes.log(0)


def test_a_member_cannot_propose_as_another_or_send_more_than_a_payload(nodes):
    home = Home(nodes.home(3))
    posing = Signer(home.genesis.membership, 1, bytes.fromhex(home.keys.signing))
    votes, bulk = (greet(nodes, home.path / "tls.pem", c)[0] for c in (Channel.VOTES, Channel.BULK))

    def refused():
        label = Proposal(posing.header(nodes.round(0) + 1, bytes(32), 1, bytes(32)))
        bulk.sendall(frames.frame((label, 1)) + b"x")
        return nodes.metric(0, "dflc_faults_total", peer=3, kind="malformed")

    nodes.wait(refused, "the fault")
    bulk.sendall(frames.frame((Proposal(posing.header(1, bytes(32), 1, bytes(32))), 2**40)))
    nodes.wait(lambda: "lost node3: it broke the framing" in nodes.log(0), "the hang-up")
    votes.close()
    nodes.reach(nodes.round(0) + 3, [0, 1, 2])
    assert nodes.history([0, 1, 2])[-1]["excluded"] == []
    assert not nodes.metric(0, "dflc_faults_total", peer=1)


def test_a_member_that_answers_at_anothers_address_is_refused(nodes):
    nodes.kill(1)
    nodes.start([3], f"--set=listen=127.0.0.1:{nodes.port + 2}")
    nodes.wait(lambda: "node3 answers there" in nodes.log(2), "the refusal")
    assert nodes.metric(2, "dflc_peer_connected", peer=1) == 0
    nodes.rejoin(3)


def test_a_peer_that_can_dial_but_not_be_dialled_joins(cluster):
    """Node0's knocks reach a socket that never answers, as behind a firewall."""
    nodes = cluster(2, "peer_timeout=1000")
    with socket.create_server(("127.0.0.1", 0)) as void:
        peers = f"peers=127.0.0.1:{nodes.port},127.0.0.1:{void.getsockname()[1]}"
        nodes.start([0], "--rounds", 2, "--set", peers)
        nodes.start([1], "--rounds", 2)
        assert nodes.statuses() == [0, 0]
    assert nodes.alarms(0) == nodes.alarms(1) == []


def test_a_thousand_idle_connections_keep_no_member_out(nodes):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2000), hard))
    with ExitStack() as idle:
        for _ in range(1000):
            idle.enter_context(socket.create_connection(("127.0.0.1", nodes.port)))
        nodes.start([3])
        nodes.rejoin(3)
        assert nodes.metric(0, "dflc_peer_connected", peer=3) == 1
        assert nodes.metric(0, "dflc_process_open_fds") < 400
    assert nodes.alarms(0) == []
