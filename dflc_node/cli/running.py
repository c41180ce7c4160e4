"""init, run, up, demo and report."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from dflc_node.byzantine import catalogue
from dflc_node.cli import options
from dflc_node.cli.stopping import stoppable

app = Typer()

_BEHAVIOURS = (
    "\b\nByzantine behaviours. They combine, and each takes from=ROUND (honest until then):\n  "
    + "\n  ".join(catalogue.describe())
)


@app.command()
@stoppable()
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    nodes: options.Nodes,
    task: options.Task = None,
    assignments: options.Assignments = None,
    base_port: options.BasePort = options.BASE_PORT,
    hosts: options.Hosts = None,
    source: options.Source = None,
    round: options.SourceRound = None,
) -> None:
    """Make a cluster: a genesis, and a home for each node.

    Example: dflc init cluster --nodes 4 --task synthetic --set task.megabytes=10
    """
    from dflc_node.membership.bootstrap import Plan, addresses_for, found

    plan = Plan.of(task, assignments or (), source, round)
    genesis = found(folder, plan, addresses_for(nodes, hosts, base_port))
    origin = f", from the model of round {o.round}" if (o := genesis.start.origin) else ""
    print(
        f"Made {nodes} home{'s' * (nodes > 1)} in {folder} for the {plan.task} task{origin}. "
        f"The cluster tolerates {genesis.membership.quorums.faulty} Byzantine."
    )
    if hosts:
        print("Move each home to its host, and start it there with: dflc run HOME")
    else:
        print(f"Start them all with: dflc up {shlex.quote(str(folder))}")


@app.command(epilog=_BEHAVIOURS)
def run(
    path: options.HomePath,
    rounds: options.Rounds = None,
    byzantine: Annotated[
        list[str] | None, Option(metavar="NAME[:k=v,...]", help="Misbehave; see below.")
    ] = None,
    assignments: options.Assignments = None,
    recover: Annotated[
        bool,
        Option("--recover", help="The home may be out of date: hear every peer before voting."),
    ] = False,
    supervised: Annotated[bool, Option("--supervised", hidden=True)] = False,
    crowding: Annotated[float, Option(hidden=True, min=1)] = 1,
) -> None:
    """Run one node. After a crash or a stop, it resumes.

    Example: dflc run cluster/node3 --rounds 20 --byzantine equivocate:from=5
    """
    flags = [catalogue.parse(text) for text in byzantine or ()]
    from dflc_node.byzantine.attack import Stack
    from dflc_node.home.home import Home
    from dflc_node.node import supervision
    from dflc_node.node.daemon import Orders
    from dflc_node.node.process import run_node

    with supervision.supervised() if supervised else nullcontext():
        home = Home(path)
        local = home.settings(assignments or ())
        catalogue.check_task((flag.name for flag in flags), local.task)
        status = run_node(home, local, Stack(flags), Orders(rounds, recover, crowding))
    raise Exit(status)


@app.command(epilog=_BEHAVIOURS)
def up(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder made by `dflc init`.")],
    rounds: options.Rounds = None,
    byzantine: options.Attackers = None,
    assignments: options.Assignments = None,
) -> None:
    """Run every home in a folder, with a live view. Each logs to its node.log.

    Example: dflc up cluster --rounds 20 --byzantine 3=sign-flip:factor=5
    """
    flags = options.flags_by_node(byzantine)
    from dflc_node.cluster.api import Cluster
    from dflc_node.cluster.view import View

    cluster = Cluster.open(folder)
    supervisor = cluster.supervisor(rounds, byzantine=flags, settings=assignments)
    if len(flags) > (tolerated := cluster.genesis.membership.quorums.faulty):
        print(f"Note: this cluster tolerates {tolerated} Byzantine, so it may stall or stop.")
    raise Exit(View(supervisor).watch())


@app.command()
def demo(
    folder: Annotated[
        Path | None, Option("--dir", metavar="DIR", help="A new folder. Default: dflc-demo.")
    ] = None,
) -> None:
    """Four nodes train the fusion network, while one of them attacks.

    Example: dflc demo --dir first-try
    """
    from dflc_node.cluster import demo
    from dflc_node.cluster.view import View

    folder = folder or demo.unused_folder()
    print(demo.INTRODUCTION, flush=True)
    cluster = demo.prepare(folder)
    if status := View(cluster.supervisor(demo.ROUNDS, byzantine=demo.FLAGS)).watch():
        raise Exit(status)
    print(*demo.summary(folder, cluster), sep="\n")


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A cluster's folder, or one home.")],
    out: Annotated[
        Path | None, Option(dir_okay=False, metavar="FILE", help="Default: DIR/report.html.")
    ] = None,
) -> None:
    """Write one HTML page about a run. It plots metrics, trust, weights, subsets and time by phase.

    Example: dflc report dflc-demo
    """
    from dflc_node.cluster.report import page

    page.write(folder, target := out or folder / "report.html")
    print(f"Wrote {target}")
