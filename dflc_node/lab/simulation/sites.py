"""The sites of a trial: their settings, tasks and witnesses, and the pace of a slow one."""

from collections.abc import Callable
from dataclasses import replace

from dflc_node.aggregation.layout import views
from dflc_node.home import settings
from dflc_node.home.settings import Local
from dflc_node.lab.simulation.surroundings import Surroundings
from dflc_node.lab.simulation.trial import Trial
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.transition import Transition
from dflc_node.membership.bootstrap import Plan
from dflc_node.network.addresses import Address
from dflc_node.node.rounds.late import LateUpdate
from dflc_node.node.rounds.witness import Witness
from dflc_node.tasks import catalogue
from dflc_node.tasks.hosted import LocalTask
from dflc_node.tasks.task import Site
from dflc_node.wire.blobs import Blob, in_memory

_UNUSED_ADDRESS = Address("localhost", 1)  # local settings cannot be checked without one


class Sites:
    def __init__(
        self, trial: Trial, plan: Plan, genesis: Genesis, base: Blob | None, update: memoryview
    ) -> None:
        """All tasks share the buffer `update`."""
        self._trial, self._plan, self._genesis, self._update = trial, plan, genesis, update
        self._frozen = views(genesis.start.frozen, base.data) if base else {}

    def task(self, node: int, *, spy: bool = False) -> LocalTask:
        """A spy is an attacker's copy. It wants plain gradients, where the task has that choice."""
        site, surroundings = self._site(node), Surroundings(self._plan.task)
        if spy and self._plan.task == "vision":
            site = replace(site, options={**site.options, "optimizer": "sgd"})
        with surroundings.entered():
            task = catalogue.build(self._plan.task, site)
        task.join(self._genesis.start.structure, self._frozen)
        return LocalTask(task, site, self._genesis.layout, self._update, None, surroundings.entered)

    def witness(self, node: int, transition: Transition, task: LocalTask) -> Witness:
        return Witness(transition, self._site(node), self._local(node), task, self._update)

    def _local(self, node: int) -> Local:
        own = [text for n, text in self._trial.sites if n == node]
        chosen = settings.local_only(own, {"train_seed": self._trial.seed} | self._plan.local)
        return self._plan._replace(local=chosen).locals([_UNUSED_ADDRESS])[0]

    def _site(self, node: int) -> Site:
        trial, plan, local = self._trial, self._plan, self._local(node)
        site = Site(node, trial.nodes, local.device, trial.seed, {}, local.threads or 1)
        site = site.given(plan.agreed.task, settings.task_options(plan.task, "site", local.site))
        site = replace(site, train_seed=local.train_seed)
        if trial.method().name == "centralised":  # one site has all the data, and takes all steps
            site = replace(
                site, count=1, options=catalogue.scaled(plan.task, {**site.options}, trial.nodes)
            )
        return site


class SlowSite:
    """Its training takes several rounds. Meanwhile it sends its last update, as a node does."""

    def __init__(self, rounds: int, genesis: Genesis, payloads: Payloads) -> None:
        self._rounds, self._staleness = rounds, genesis.settings.staleness
        self._payloads = payloads
        self._finished: LateUpdate | None = None
        self._under_way: LateUpdate | None = None

    def propose(self, round: int, model: memoryview, train: Callable[[], Blob]) -> Blob | None:
        if (round - 1) % self._rounds == 0:
            self._finished, self._under_way = self._under_way, None
            if self._payloads.holds_update(payload := train()):
                self._under_way = LateUpdate(self._payloads, payload, round, model)
        if self._finished and round - self._finished.round <= self._staleness:
            return in_memory(self._finished.pieces(round, model))
        return None
