"""An attacker's handle on the node that it runs in."""

from typing import NamedTuple

from dflc_node.consensus.context import LocalIdentity
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.network.mesh import Mesh
from dflc_node.replica.replica import Replica


class Insider(NamedTuple):
    """All that a member knows and can use."""

    genesis: Genesis
    identity: LocalIdentity
    payloads: Payloads
    replica: Replica
    mesh: Mesh
