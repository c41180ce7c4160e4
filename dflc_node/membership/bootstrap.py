"""Making a cluster: what it starts from, where its members are, and their homes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from dflc_node.aggregation.layout import Layout, raw
from dflc_node.aggregation.structure import aligned
from dflc_node.errors import UsageError
from dflc_node.home import settings
from dflc_node.home.certified import final_model
from dflc_node.home.folders import new_folder
from dflc_node.home.home import BASE, GENESIS, Home
from dflc_node.home.keys import deal
from dflc_node.home.settings import Local, Tree
from dflc_node.ledger.genesis import Genesis, GenesisDocument, Origin, TrainingSpec
from dflc_node.ledger.settings import Agreed
from dflc_node.membership.prometheus import write_configuration
from dflc_node.network.addresses import Address
from dflc_node.storage import files
from dflc_node.storage.blobs import BlobStore
from dflc_node.tasks import catalogue
from dflc_node.tasks.process.blank import BuildBlank, built_apart
from dflc_node.tasks.sources import Source, located
from dflc_node.tasks.task import Site
from dflc_node.wire.blobs import Blob, MakeBlob

log = logging.getLogger(__name__)

_ADDRESS_SETTINGS = ("peers", "listen", "http")


class Plan(NamedTuple):
    """What the user asked for, checked."""

    task: str
    agreed: Agreed
    local: Tree  # for every home
    source: Home | None
    round: int | None = None  # of the source's model, if not its last final one

    @classmethod
    def of(
        cls,
        task: str | None,
        assignments: Sequence[str],
        source: Path | None,
        round: int | None = None,
    ) -> "Plan":
        if round is not None and not source:
            raise UsageError("--round chooses among the models of a home; name that with --from")
        agreed, local = settings.split(assignments)
        home = Home(source) if source else None
        if named := task or local.get("task"):
            task = named if named in catalogue.TASKS else located(str(named))
        if home:
            before = home.genesis.start
            if not catalogue.is_same_kind(task or before.task, before.task) or "task" in agreed:
                raise UsageError("--from keeps the model, so the task and `task.*` cannot change")
            kept = {k: v for k, v in home.stored_settings().items() if k not in _ADDRESS_SETTINGS}
            local = settings.merged(kept, local)
            agreed = settings.merged(before.settings.model_dump(), agreed)
        task = local["task"] = task or local.get("task", "fusion")
        checked = settings.validated(Agreed, agreed)
        options = settings.task_options(str(task), "task", checked.task)
        return cls(str(task), checked.model_copy(update={"task": options}), local, home, round)

    def locals(self, addresses: Sequence[Address]) -> list[Local]:
        """Each member's settings. It serves HTTP one port above its peer port."""
        common = {"task": self.task, "peers": [str(address) for address in addresses]}
        trees = (
            settings.merged(common | {"http": {"host": host, "port": port + 1}}, self.local)
            for host, port in addresses
        )
        checked = [settings.validated(Local, tree) for tree in trees]
        settings.task_options(self.task, "site", checked[0].site)
        return checked

    def start(
        self, nodes: int, make_blob: MakeBlob, build: BuildBlank = built_apart
    ) -> tuple[TrainingSpec, Blob, Blob | None]:
        """The first model and its frozen base: those of the source, or else the task's."""
        self.agreed.check_members(nodes)
        origin = None
        if self.source:
            states, _, model, genesis = final_model(self.source, self.round)
            base = self.source.base()
            layout, (*_, frozen, tied) = genesis.layout, genesis.start.structure
            adapter = genesis.start.adapter
            origin = Origin(
                genesis=genesis.digest.hex(), round=states[0].round, state=states[0].digest.hex()
            )
        else:
            local = settings.task_options(self.task, "site", self.local.get("site", {}))
            site = Site(0, nodes, "cpu", self.agreed.seed, {}).given(self.agreed.task, local)
            with build(self.task, site) as task:
                if task.remark:
                    log.warning("%s", task.remark)
                layout, tied = Layout.of(task.structure), task.structure.tied
                adapter = task.adapter
                model, frozen = make_blob(layout.pack(task.initial)), aligned(task.structure.frozen)
                base = make_blob(raw(task.initial(t.name)) for t in frozen) if frozen else None
        own = Source.parse(self.task)
        start = TrainingSpec(
            task=own.within(Path()) if own else self.task,
            settings=self.agreed,
            model=model.digest.hex(),
            origin=origin,
            parameters=layout.parameters,
            buffers=layout.buffers,
            frozen=frozen,
            base=base.digest.hex() if base else None,
            tied=dict(tied),
            adapter=adapter,
        )
        return start, model, base


def addresses_for(nodes: int, hosts: str | None, base_port: int) -> list[Address]:
    """Node i takes port P + 2i, unless its host names one."""
    names = hosts.split(",") if hosts is not None else ["127.0.0.1"] * nodes
    if len(names) != nodes:
        raise UsageError(f"--hosts names {len(names)} hosts for {nodes} nodes; give one for each")
    if base_port + 2 * nodes > 2**16:
        raise UsageError(f"{nodes} nodes need {2 * nodes} ports below 65536; lower --base-port")
    try:
        addresses = [Address.parse(name, base_port + 2 * i) for i, name in enumerate(names)]
    except ValueError as error:
        raise UsageError(f"--hosts: {error}") from error
    for address in addresses:
        if address.port == 2**16 - 1:
            raise UsageError(f"--hosts: {address} leaves no port above it for HTTP; lower it")
    return addresses


def check_ports(everyone: Sequence[Local]) -> None:
    """Refuse a cluster in which one host would have to open a port twice."""
    users: dict[tuple[object, int], str] = {}
    for node, local in enumerate(everyone):
        if len(local.peers) != len(everyone):
            raise UsageError(f"`peers` needs {len(everyone)} addresses; list every member")
        host, port = Address.parse(local.peers[node])
        machine: object = _canonical(host)
        uses = [(machine, port, "peers")]
        if local.listen:  # its entry in `peers` may then be a gateway to a machine of its own
            machine = node
            uses.append((machine, Address.parse(local.listen).port, "peers"))
        for place, number, purpose in (*uses, (machine, local.http.port, "HTTP")):
            user = f"node{node} for {purpose}"
            if (first := users.setdefault((place, number), user)) != user:
                raise UsageError(
                    f"port {number} on {host} is used by {first} and by {user}; give each node "
                    "two ports of its own (HTTP takes the one above its peer port)"
                )


def _canonical(host: str) -> str:
    """One spelling for each host. Other loopback addresses can each open the same port."""
    with suppress(ValueError):
        host = str(ip_address(host))
    return "localhost" if host in ("127.0.0.1", "::1", "0.0.0.0", "::") else host.rstrip(".")


def found(folder: Path, plan: Plan, addresses: Sequence[Address]) -> Genesis:
    """Write the genesis and one home for each address, dealing all keys."""
    everyone = plan.locals(addresses)
    check_ports(everyone)
    with new_folder(folder) as draft:
        start, model, base = plan.start(len(addresses), BlobStore(draft).make)
        dealt = deal(len(addresses))
        genesis = Genesis.of(GenesisDocument(members=tuple(k.public() for k in dealt), start=start))
        files.create(draft / GENESIS, genesis.text)
        write_configuration(draft, everyone)
        for index, (keys, local) in enumerate(zip(dealt, everyone, strict=True)):
            Home.create(draft / f"node{index}", genesis, keys, local, model, base)
        if base:  # the model's spool file has gone into the first home already
            move_blob(base, draft / "node0" / BASE)
    return genesis


def move_blob(blob: Blob, path: Path) -> None:
    """Write a blob to a file. One that was spooled to disk is moved, which leaves no other copy."""
    store = BlobStore(path.parent)
    store.keep([blob])
    Path(store.path(blob.digest)).replace(path)
