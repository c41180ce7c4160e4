"""Four organisations, each with folders of its own, that pass only public files."""

import re
import shlex
import shutil
from itertools import combinations, product

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from nacl.public import PublicKey, SealedBox

from dflc_node.consensus import coin
from dflc_node.errors import DflcError
from dflc_node.home.home import Home
from dflc_node.ledger.genesis import Genesis
from dflc_node.membership import ceremony
from dflc_node.membership.bootstrap import Plan, addresses_for
from dflc_node.membership.transcript import Commitment, Endorsement, Reveal, Secrets, Transcript
from dflc_node.wire.blobs import in_memory
from tests.system.harness import dflc


def test_following_the_printed_steps_gives_a_working_cluster(cluster, tmp_path):
    old, nodes = cluster(1), cluster(4, task=None)
    assert dflc("run", old.home(0), "--rounds", 2).returncode == 0
    sites = [tmp_path / f"site{i}" for i in range(4)]
    plan = (
        "plan",
        tmp_path / "files",
        "--nodes",
        4,
        "--base-port",
        nodes.port,
        "--from",
        old.home(0),
    )
    assert dflc("ceremony", *plan).returncode == 0
    for site in sites:
        shutil.copytree(tmp_path / "files", site / "files")
    commands = [["ceremony", "commit", "home", "files", "--index", i] for i in range(4)]
    commands[0] += ["--from", old.home(0)]
    while commands[0][0] == "ceremony":
        printed = [dflc(*c, cwd=site).stdout for c, site in zip(commands, sites, strict=True)]
        for text, site in zip(printed, sites, strict=True):
            for name, other in product(re.findall(r"Send (\S+) to", text), set(sites) - {site}):
                shutil.copy(site / name, other / "files")
        commands = [shlex.split(text.rpartition(": dflc ")[2]) for text in printed]
    assert commands == [["run", "home"]] * 4

    nodes.folder.mkdir()
    homes = [Home((site / "home").rename(nodes.home(i))) for i, site in enumerate(sites)]
    public = "".join(path.read_text() for path in sites[0].glob("files/*.json"))
    for home in homes:
        assert home.keys.signing not in public and home.keys.coin not in public
        assert not (home.path / "ceremony-secrets.json").exists()
        assert home.genesis.start.model == old.lines(0)[-1]["model"]
    with pytest.raises(DflcError, match="not what its members signed"):
        Genesis(homes[0].genesis.text.replace(b'"int8"', b'"int16"'))
    coins = [home.keys.identity_in(home.genesis, home.index, in_memory).coin for home in homes]
    for name in (coins[0].name(round, 0, 2) for round in range(16)):
        shares = {i: own.share(name) for i, own in enumerate(coins)}
        assert all(coins[0].valid(name, *item) for item in shares.items())
        assert len({coins[0].combine(dict(pair)) for pair in combinations(shares.items(), 2)}) == 1
    nodes.start(None, "--rounds", 2)
    assert nodes.statuses() == [0] * 4
    assert len(nodes.history()) == 2


class Gathering:
    def __init__(self, folder):
        plan = Plan.of("synthetic", ["task.megabytes=0.01"], None)
        ceremony.propose(folder / "files", plan, addresses_for(4, None, 7400))
        self.exchange = Transcript(folder / "files")
        self.homes = [folder / f"home{i}" for i in range(4)]
        for index, home in enumerate(self.homes):
            ceremony.commit(home, self.exchange, index, None)

    def all_run(self, step):
        for home in self.homes:
            step(home, self.exchange)

    def cheat(self, kind, change):
        """Node 2 alters its file of one step, and signs that."""
        own, path = Secrets.read(self.homes[2]), self.exchange.folder / f"{kind.step}-2.json"
        file = kind.parse(path)
        path.unlink()
        self.exchange.publish(file.model_copy(update=change(file, own)), own)


def wrong_share(file, own):
    box = SealedBox(PublicKey(bytes.fromhex(own.commitments[0].box)))
    return {"shares": (box.encrypt(coin.to_bytes(5)).hex(), *file.shares[1:])}


@pytest.mark.parametrize(
    ("change", "charge"),
    [
        (wrong_share, "gave node0 a share"),
        (lambda file, own: {"shares": ("zz",) * 4}, "gave node0 a share"),
        (lambda file, own: {"points": file.points[::-1]}, "revealed other points"),
        (lambda file, own: {"points": file.points * 2}, "revealed the wrong number"),
        (lambda file, own: {"node": 1}, "did not sign"),
    ],
)
def test_a_false_reveal_names_its_author(tmp_path, change, charge):
    gathering = Gathering(tmp_path)
    gathering.all_run(ceremony.reveal)
    gathering.cheat(Reveal, change)
    with pytest.raises(DflcError, match=f"^node2 {charge}"):
        gathering.all_run(ceremony.endorse)


def test_a_commitment_that_changes_after_a_reveal_names_its_author(tmp_path):
    gathering = Gathering(tmp_path)
    for index in (0, 2, 3):
        ceremony.reveal(gathering.homes[index], gathering.exchange)
    gathering.cheat(Commitment, lambda file, own: {"promise": "0" * 64})
    gathering.all_run(ceremony.reveal)
    with pytest.raises(DflcError, match=r"^node2 has two commitments"):
        gathering.all_run(ceremony.endorse)


def test_a_signature_on_another_genesis_names_its_author(tmp_path):
    gathering = Gathering(tmp_path)
    gathering.all_run(ceremony.reveal)
    gathering.all_run(ceremony.endorse)
    gathering.cheat(Endorsement, lambda file, own: {"genesis": "0" * 64})
    with pytest.raises(DflcError, match=r"^node2 signed another genesis"):
        ceremony.finish(gathering.homes[0], gathering.exchange, ())


def test_a_step_says_which_files_it_lacks_and_secrets_are_private(tmp_path):
    gathering = Gathering(tmp_path)
    ceremony.reveal(gathering.homes[0], gathering.exchange)
    with pytest.raises(DflcError, match=r"lacks reveal-1\.json, reveal-2\.json, reveal-3\.json"):
        ceremony.endorse(gathering.homes[0], gathering.exchange)
    assert [path.stat().st_mode & 0o777 for path in gathering.homes[0].iterdir()] == [0o600]


def reissued(own, subject=None, extensions=None, signer=None):
    """A member's own certificate with something changed."""
    key = load_pem_private_key(own.keys.tls.encode(), None)
    old = x509.load_pem_x509_certificate(own.keys.tls.encode())
    name, validity = subject or old.subject, (old.not_valid_before_utc, old.not_valid_after_utc)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    for extension in extensions or old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    return builder.sign(signer or key, None).public_bytes(Encoding.PEM).decode()


def in_capitals(certificate):
    return x509.Name.from_rfc4514_string(certificate.subject.rfc4514_string().upper())


@pytest.mark.parametrize(
    "forge",
    [
        lambda own, victim: reissued(own, subject=in_capitals(victim)),
        lambda own, victim: reissued(own, extensions=victim.extensions),
        lambda own, victim: reissued(own, signer=Ed25519PrivateKey.generate()),
        lambda own, victim: reissued(own) + reissued(own),
        lambda own, victim: reissued(own).replace("\n", "\r\n"),
        lambda own, victim: victim.public_bytes(Encoding.PEM).decode(),
    ],
    ids=["subject", "key identifier", "signature", "two", "line ends", "copy"],
)
def test_a_certificate_that_does_not_follow_from_its_author_s_key_names_it(tmp_path, forge):
    gathering = Gathering(tmp_path)
    victim = x509.load_pem_x509_certificate(Secrets.read(gathering.homes[3]).keys.tls.encode())
    gathering.cheat(Commitment, lambda file, own: {"certificate": forge(own, victim)})
    with pytest.raises(DflcError, match=r"^node2 (gave a certificate|has node3's key;)"):
        ceremony.reveal(gathering.homes[3], gathering.exchange)
    gathering.cheat(Commitment, lambda file, own: {"certificate": reissued(own)})
    ceremony.reveal(gathering.homes[3], gathering.exchange)
