"""The five steps of a key ceremony. Each says what to send, and what to run next."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from dflc_node.cli import options
from dflc_node.cli.stopping import stoppable
from dflc_node.errors import UsageError

app = Typer(
    help="Form a cluster between organisations, with no dealer. One member runs `plan`; then "
    "each runs `commit`, `reveal`, `sign` and `finish`, exchanging public files in between."
)

OwnHome = Annotated[
    Path, Argument(metavar="HOME", help="Your private folder; it becomes your home.")
]
Public = Annotated[Path, Argument(metavar="FILES", help="Your folder of the public files.")]


@app.command()
@stoppable()
def plan(
    folder: Public,
    nodes: options.Nodes,
    task: options.Task = None,
    assignments: options.Assignments = None,
    base_port: options.BasePort = options.BASE_PORT,
    hosts: options.Hosts = None,
    source: options.Source = None,
    round: options.SourceRound = None,
) -> None:
    """1. One member proposes the task, the agreed settings and the addresses.

    Example: dflc ceremony plan files --nodes 4 --hosts a.example,b.example,c.example,d.example
    """
    from dflc_node.home import settings
    from dflc_node.membership import ceremony
    from dflc_node.membership.bootstrap import Plan, addresses_for

    for key in settings.split(assignments or ())[1]:
        raise UsageError(f"`{key}` is not agreed; members choose it with `ceremony finish --set`")
    asked = Plan.of(task, assignments or (), source, round)
    ceremony.propose(folder, asked, addresses_for(nodes, hosts, base_port))
    print(
        f"Send the folder {folder} to every member, and give each an index from 0 to {nodes - 1}."
    )
    print(f"Next, each runs: dflc ceremony commit HOME {shlex.quote(str(folder))} --index I")


@app.command()
@stoppable()
def commit(
    home: OwnHome,
    folder: Public,
    index: Annotated[int, Option(min=0, metavar="I", help="Your place among the hosts, from 0.")],
    source: Annotated[
        Path | None,
        Option("--from", metavar="HOME", help="Check that the plan's model is final in this home."),
    ] = None,
) -> None:
    """2. Make your keys, and commit to your part of the coin.

    Example: dflc ceremony commit home files --index 2
    """
    from dflc_node.home.home import Home
    from dflc_node.membership import ceremony
    from dflc_node.membership.transcript import Transcript

    path = ceremony.commit(home, Transcript(folder), index, Home(source) if source else None)
    plan = Transcript(folder).proposal()
    print(f"You are node{index} at {plan.peers[index]}, to train {plan.start.task!r}.")
    _send(path, "reveal", home, folder)


@app.command()
@stoppable()
def reveal(home: OwnHome, folder: Public) -> None:
    """3. Reveal your part, with a share encrypted to each member.

    Example: dflc ceremony reveal home files
    """
    from dflc_node.membership import ceremony
    from dflc_node.membership.transcript import Transcript

    _send(ceremony.reveal(home, Transcript(folder)), "sign", home, folder)


@app.command()
@stoppable()
def sign(home: OwnHome, folder: Public) -> None:
    """4. Check everyone's part, and sign the genesis.

    Example: dflc ceremony sign home files
    """
    from dflc_node.membership import ceremony
    from dflc_node.membership.transcript import Transcript

    _send(ceremony.endorse(home, Transcript(folder)), "finish", home, folder)


@app.command()
@stoppable()
def finish(home: OwnHome, folder: Public, assignments: options.Assignments = None) -> None:
    """5. Check everyone's signature, and turn your folder into a home.

    Example: dflc ceremony finish home files --set threads=8
    """
    from dflc_node.membership import ceremony
    from dflc_node.membership.transcript import Transcript

    genesis = ceremony.finish(home, Transcript(folder), assignments or ())
    print(f"The genesis is {genesis.digest.hex()}")
    print("Compare that with every member by another channel, to rule out a forger in between.")
    print(f"There is nothing more to send. Next: dflc run {shlex.quote(str(home))}")


def _send(path: Path, then: str, home: Path, folder: Path) -> None:
    print(f"Send {path} to every member, and put theirs beside it. Never send anything in {home}.")
    print(
        f"Next, once you have all: {shlex.join(['dflc', 'ceremony', then, str(home), str(folder)])}"
    )
