"""F + 1 matching attestations are a certificate, and a certified round is final."""

from collections.abc import Iterable
from itertools import pairwise

from dflc_node.ledger.state import State
from dflc_node.wire.membership import Membership
from dflc_node.wire.messages import Certificate

RECENT = 3  # a node is never more than two states past its last final one


def is_chain(states: Iterable[State]) -> bool:
    """Whether each state is the parent of the next."""
    return all((b.parent, b.round) == (a.digest, a.round + 1) for a, b in pairwise(states))


def certifies(membership: Membership, certificate: Certificate, state: State) -> bool:
    names_it = (certificate.round, certificate.state) == (state.round, state.digest)
    return names_it and membership.valid_certificate(certificate)
