"""Forming a cluster between organisations: a joint-Feldman key ceremony over public files.

Each member deals a random polynomial, and the coin's secret is the sum of all. Members first
commit to a hash of their polynomial's points, so that nobody can choose theirs after seeing
another's. All N sign the genesis, which names the whole transcript, so a cluster forms only if all
saw the same files. There is no round of complaints: any failure ends it and names the culprit.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nacl.bindings import crypto_core_ed25519_is_valid_point
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox

from dflc_node.consensus import coin
from dflc_node.errors import DflcError, UsageError
from dflc_node.home.folders import check_empty, claimed, drafted, new_folder
from dflc_node.home.home import BASE, PRIVATE, SETTINGS, Home
from dflc_node.home.keys import Keys
from dflc_node.home.settings import Tree, local_only
from dflc_node.ledger.genesis import Genesis, GenesisDocument, Member
from dflc_node.membership.bootstrap import Plan, check_ports, move_blob
from dflc_node.membership.transcript import (
    MODEL,
    CeremonyPlan,
    Commitment,
    Endorsement,
    Reveal,
    Secrets,
    Transcript,
    cheated,
    hash_of,
)
from dflc_node.network.addresses import Address
from dflc_node.network.certificate import certified_key
from dflc_node.storage.blobs import BlobStore
from dflc_node.tasks.catalogue import TASKS, is_same_kind
from dflc_node.wire.quorums import Quorums


def propose(folder: Path, plan: Plan, addresses: Sequence[Address]) -> None:
    """Write what is to be trained, and by whom. This takes no secret, and gives no power."""
    check_ports(plan.locals(addresses))
    with new_folder(folder) as draft:
        start, model, base = plan.start(len(addresses), BlobStore(draft).make)
        peers = tuple(map(str, addresses))
        Transcript(draft).publish(
            CeremonyPlan(nonce=secrets.token_hex(16), peers=peers, start=start)
        )
        move_blob(model, draft / MODEL)
        if base:
            move_blob(base, draft / BASE)


def commit(home: Path, exchange: Transcript, index: int, source: Home | None) -> Path:
    proposal = exchange.proposal()
    with claimed(home):
        if not Secrets.exist(home):
            if index >= (members := len(proposal.peers)):
                raise UsageError(f"the plan has {members} members; --index counts from 0")
            exchange.model(proposal)
            if source:
                _check_origin(proposal, source)
            check_empty(home)
            home.chmod(PRIVATE)
            with drafted(home) as draft:
                Secrets(
                    index=index,
                    proposal=proposal,
                    keys=Keys.new(coin_share=1),  # the share is known only once all have revealed
                    box=secrets.token_hex(32),
                    polynomial=tuple(coin.random_polynomial(Quorums.of(members).one_honest)),
                ).write(draft)
    own = Secrets.read(home)
    if (own.index, own.proposal) != (index, proposal):
        raise UsageError(f"{home} is node{own.index} of another plan or index; use a new folder")
    return exchange.publish(_commitment(own), own)


def reveal(home: Path, exchange: Transcript) -> Path:
    own = Secrets.read(home)
    if own.reveal is None:
        commitments = exchange.gather(Commitment, own)
        _check_commitments(own, commitments)
        shares = (
            SealedBox(PublicKey(bytes.fromhex(theirs.box)))
            .encrypt(coin.to_bytes(coin.share_for(own.polynomial, node)))
            .hex()
            for node, theirs in enumerate(commitments)
        )
        seen = tuple(map(hash_of, commitments))
        revealed = Reveal(node=own.index, seen=seen, points=_points(own), shares=tuple(shares))
        # From here on the commitments are fixed, or one could change after this reveal.
        own = own.model_copy(update={"commitments": commitments, "reveal": revealed})
        own.write(home)
    assert own.reveal is not None
    return exchange.publish(own.reveal, own)


def endorse(home: Path, exchange: Transcript) -> Path:
    own = Secrets.read(home)
    genesis = Genesis.of(_document(own, exchange)[0])
    endorsement = Endorsement(node=own.index, genesis=genesis.digest.hex())
    return exchange.publish(endorsement, own)


def finish(home: Path, exchange: Transcript, assignments: Sequence[str]) -> Genesis:
    own = Secrets.read(home)
    document, share = _document(own, exchange)
    digest = Genesis.of(document).digest.hex()
    endorsements = exchange.gather(Endorsement, own)
    for endorsement in endorsements:
        if endorsement.genesis != digest:
            raise cheated(endorsement.node, "signed another genesis than the files here give")
    genesis = Genesis.of(document, tuple(endorsement.signature for endorsement in endorsements))

    chosen = local_only(assignments)
    plan = Plan(_own_task(document.start.task, chosen), document.start.settings, chosen, None)
    local = plan.locals([Address.parse(peer) for peer in own.proposal.peers])[own.index]
    model, base = exchange.model(own.proposal)
    keys = replace(own.keys, coin=coin.to_bytes(share).hex())
    with claimed(home):
        # If an earlier attempt got this far, the home may have run since, and must stay as it is.
        if not (home / SETTINGS).exists():
            with drafted(home) as draft:
                Home.create(draft, genesis, keys, local, model, base)
        Secrets.destroy(home)
    return genesis


def _own_task(planned: str, chosen: Tree) -> str:
    """The plan comes from a peer, so it cannot choose code for this member to run."""
    task = str(chosen.get("task", planned if planned in TASKS else ""))
    if not task or not is_same_kind(task, planned):
        raise UsageError(f"the plan trains {planned!r}; name your own copy with --set task=...")
    return task


def _points(own: Secrets) -> tuple[str, ...]:
    return tuple(coin.times_base(coefficient).hex() for coefficient in own.polynomial)


def _promise(node: int, points: Sequence[str]) -> str:
    return hash_of(json.dumps([node, *points]))


def _commitment(own: Secrets) -> Commitment:
    identity = own.keys.public()
    return Commitment(
        node=own.index,
        key=identity.key,
        certificate=identity.certificate,
        box=bytes(PrivateKey(bytes.fromhex(own.box)).public_key).hex(),
        promise=_promise(own.index, _points(own)),
    )


def _check_origin(proposal: CeremonyPlan, source: Home) -> None:
    if origin := proposal.start.origin:
        ledger, under = source.ledger(), {g.digest.hex() for g in source.genesis.lineage}
        planned = origin.state, proposal.start.model, proposal.start.base
        for state in chain(source.earlier_states(), ledger.states(origin.round, ledger.final)):
            found = state.digest.hex(), state.model.hex(), source.genesis.start.base
            if origin.genesis in under and found == planned:
                return
    raise DflcError(f"the plan does not start from a model that is final in {source.path}")


def _check_commitments(own: Secrets, commitments: Sequence[Commitment]) -> None:
    if commitments[own.index].unsigned() != _commitment(own):
        raise DflcError(f"someone else has committed as node{own.index}; agree on the indices")
    owners: dict[object, int] = {}
    # This member first: it knows that its keys are its own, so whoever else has them is the cheat.
    for theirs in sorted(commitments, key=lambda commitment: commitment.node != own.index):
        try:
            tls_key = certified_key(theirs.certificate)
        except ValueError:
            raise cheated(theirs.node, "gave a certificate that dflc did not make") from None
        try:
            SealedBox(PublicKey(bytes.fromhex(theirs.box))).encrypt(b"")
        except (ValueError, CryptoError):
            raise cheated(theirs.node, "gave a key that is not valid") from None
        for key in (theirs.key, tls_key):
            if (first := owners.setdefault(key, theirs.node)) != theirs.node:
                doubt = "" if first == own.index else ", or the reverse"
                raise cheated(theirs.node, f"has node{first}'s key{doubt}")


def _document(own: Secrets, exchange: Transcript) -> tuple[GenesisDocument, int]:
    """Check every reveal. Return the genesis's content, and this member's share of the coin."""
    if own.reveal is None:
        raise UsageError("this member has not revealed yet; run `dflc ceremony reveal` first")
    _check_commitments(own, own.commitments)  # an earlier release may have let a false one in
    reveals = exchange.gather(Reveal, own)
    share = sum(_checked_share(own, theirs) for theirs in reveals)
    columns = zip(*(theirs.points for theirs in reveals), strict=True)
    joint = [coin.add([bytes.fromhex(point) for point in column]) for column in columns]
    members = tuple(
        Member(key=c.key, coin=_evaluate(joint, c.node).hex(), certificate=c.certificate)
        for c in own.commitments
    )
    transcript = hash_of(json.dumps([hash_of(file) for file in (own.proposal, *reveals)]))
    return GenesisDocument(members=members, transcript=transcript, start=own.proposal.start), share


def _checked_share(own: Secrets, theirs: Reveal) -> int:
    nodes, points = len(own.commitments), [bytes.fromhex(point) for point in theirs.points]
    if (len(theirs.seen), len(theirs.shares), len(points)) != (nodes, nodes, len(own.polynomial)):
        raise cheated(theirs.node, "revealed the wrong number of points or shares")
    for commitment, seen in zip(own.commitments, theirs.seen, strict=True):
        if seen != hash_of(commitment):
            raise cheated(commitment.node, f"has two commitments, or node{theirs.node} lies")
    if _promise(theirs.node, theirs.points) != own.commitments[theirs.node].promise:
        raise cheated(theirs.node, "revealed other points than it committed to")
    if not all(map(crypto_core_ed25519_is_valid_point, points)):
        raise cheated(theirs.node, "revealed a point outside the group")
    try:
        box = SealedBox(PrivateKey(bytes.fromhex(own.box)))
        share = coin.to_int(box.decrypt(bytes.fromhex(theirs.shares[own.index])))
        if coin.times_base(share) == _evaluate(points, own.index):
            return share
    except (CryptoError, ValueError):
        pass
    raise cheated(theirs.node, f"gave node{own.index} a share that does not match its points")


def _evaluate(points: Sequence[bytes], node: int) -> bytes:
    """The public side of `coin.share_for`."""
    return coin.add([coin.times((node + 1) ** power, point) for power, point in enumerate(points)])
