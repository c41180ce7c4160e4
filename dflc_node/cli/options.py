"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dflc_node.byzantine import catalogue
from dflc_node.cluster import ports
from dflc_node.errors import UsageError
from dflc_node.wire.quorums import MAX_NODES

BASE_PORT = ports.BASE_PORT

HomePath = Annotated[Path, Argument(metavar="HOME", help="A node's folder, such as DIR/node0.")]
Nodes = Annotated[int, Option(min=1, max=MAX_NODES, metavar="N", help="How many members.")]
Task = Annotated[
    str | None,
    Option(
        "--task",
        metavar="TASK",
        help="fusion (the default), vision, synthetic, file.py:factory, module:factory, or the "
        "folder of a Flower app.",
    ),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
Hosts = Annotated[
    str | None, Option(metavar="A,B,...", help="Each node's host or host:port. Default: 127.0.0.1.")
]
BasePort = Annotated[
    int,
    Option(min=1, max=65534, metavar="P", help="Node i takes port P + 2i, and the next for HTTP."),
]
Source = Annotated[
    Path | None,
    Option("--from", metavar="HOME", help="Keep this home's certified model and its settings."),
]
SourceRound = Annotated[
    int | None,
    Option("--round", min=0, metavar="R", help="With --from: round R's model. Default: the last."),
]
Rounds = Annotated[
    int | None, Option(min=1, metavar="R", help="Stop once round R is final. Default: never.")
]
Attackers = Annotated[
    list[str] | None,
    Option("--byzantine", metavar="I=NAME[:k=v,...]", help="Make node I misbehave."),
]


def flags_by_node(texts: list[str] | None) -> dict[int, list[str]]:
    flags: dict[int, list[str]] = {}
    for text in texts or ():
        index, _, flag = text.partition("=")
        if not (index := index.strip().removeprefix("node")).isdecimal():
            raise UsageError(f"--byzantine {text!r} names no node; write it as in 3=equivocate")
        catalogue.parse(flag)
        flags.setdefault(int(index), []).append(flag)
    return flags
