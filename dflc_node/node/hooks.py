"""The seams at which a node can be made to misbehave. An honest node passes all through."""

from collections.abc import Callable, Sequence

from dflc_node.aggregation.layout import Float32s
from dflc_node.consensus.context import LocalIdentity
from dflc_node.home.home import Home
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import State
from dflc_node.network.mesh import Mesh
from dflc_node.node.driver.outbox import Send
from dflc_node.replica.replica import Replica
from dflc_node.tasks.hosted import HostedTask
from dflc_node.tasks.task import Taint
from dflc_node.wire.blobs import Blob
from dflc_node.wire.messages import Message


class FaultHooks:
    def starting(self, home: Home, next_round: int) -> None:
        """The home is this process's from now on."""

    def outbox(
        self,
        genesis: Genesis,
        identity: LocalIdentity,
        payloads: Payloads,
        replica: Replica,
        mesh: Mesh,
    ) -> Send:
        """Called once. What it returns gets every message that leaves the node."""
        return mesh.send

    def heard(self, message: Message) -> None:
        """Sees the messages that arrive."""

    def lend(
        self, tasks: Callable[[], Sequence[HostedTask]], update: memoryview, model: memoryview
    ) -> None:
        """Before each training: tasks that `payload` may train with, and the agreed model."""

    def taints(self, round: int) -> list[Taint]:
        """The changes to make to a built-in task's data in this round."""
        return []

    def update(self, round: int, model: Float32s, change: Float32s) -> None:
        """May alter the parameters' change in place. It runs in the training thread."""

    def payload(self, parent: State, payload: Blob) -> Blob:
        """May replace the payload after the node has checked it. It runs in the training thread."""
        return payload

    async def run(self) -> None:
        """Runs beside the node."""
