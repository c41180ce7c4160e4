"""simulate, bench and reproduce."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from dflc_node.cli import options
from dflc_node.cli.stopping import stoppable
from dflc_node.errors import UsageError
from dflc_node.lab.reproduce import catalogue
from dflc_node.wire.quorums import MAX_NODES

app = Typer()

Jobs = Annotated[int, Option(min=0, metavar="J", help="Processes. Default: one a core.")]
_EXPERIMENTS = "\b\nExperiments, with their paper:\n  " + "\n  ".join(catalogue.describe())
_NAMES = """\b
Rules: d2ts, d2ts-paper, mean, multi-krum, median, trimmed-mean; and the baselines d-fedavg,
  balance[:gamma=0.3,kappa=1,alpha=0.5], centralised and oracle.
Attacks: none, all, the flags against the model in `dflc run --help`, equivocate, silent, and
  adaptive, adaptive-ipm, adaptive-alie, adaptive-mimic. Join flags with +."""


@app.command(epilog=_NAMES)
@stoppable()
def simulate(
    task: options.Task = None,
    assignments: options.Assignments = None,
    nodes: Annotated[list[str] | None, Option(metavar="N", help="Default: 4.")] = None,
    rounds: Annotated[int, Option(min=1, metavar="R")] = 40,
    rule: Annotated[list[str] | None, Option(metavar="NAME", help="Default: d2ts.")] = None,
    attack: Annotated[list[str] | None, Option(metavar="NAME[:k=v]", help="Default: none.")] = None,
    attackers: Annotated[
        int | None, Option(min=1, metavar="K", help="The last K nodes attack. Default: F.")
    ] = None,
    partition: Annotated[list[str] | None, Option(metavar="P", help="As task.partition.")] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="WHO", help="Left out of subsets: none, rotating, random, fixed, or 0+2."),
    ] = None,
    seeds: Annotated[list[str] | None, Option(metavar="S", help="Such as 0-7. Default: 0.")] = None,
    site: Annotated[
        list[str] | None, Option(metavar="I:KEY=VALUE", help="A local setting for node I alone.")
    ] = None,
    slow: Annotated[
        list[str] | None, Option(metavar="I=K", help="Node I's training takes K rounds.")
    ] = None,
    every: Annotated[int, Option(min=0, metavar="K", help="Also evaluate every K rounds.")] = 0,
    jobs: Jobs = 0,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="A row for each run.")] = None,
) -> None:
    """Try rules against attacks, with N nodes in one process.

    It runs every combination of the choices given.
    --nodes, --rule, --attack, --partition, --missing and --seeds take lists, or may be repeated.
    Without --task it trains the vision task's mlp.

    Example: dflc simulate --rule d2ts,median --attack none,alie,backdoor --seeds 0-3 --out runs.csv
    """
    from dflc_node.lab.simulation.api import trials
    from dflc_node.lab.simulation.summary import watch

    sites: dict[int, list[str]] = {}
    for node, _, assignment in (text.partition(":") for text in site or ()):
        sites.setdefault(_numbers([node], "--site")[0], []).append(assignment)
    planned = trials(
        task or None,
        rules=_items(rule, "d2ts"),
        attacks=_items(attack, "none"),
        seeds=_numbers(_items(seeds, "0"), "--seeds"),
        nodes=_numbers(_items(nodes, "4"), "--nodes"),
        partitions=_items(partition, ""),
        missing=_items(missing, "none"),
        rounds=rounds,
        attackers=attackers,
        every=every,
        settings=assignments,
        sites=sites,
        slow=dict(map(_pair, _items(slow, "") if slow else ())),
    )
    watch(planned, jobs, out)


@app.command()
@stoppable()
def bench(
    nodes: Annotated[list[str] | None, Option(metavar="N", help="A list. Default: 4.")] = None,
    megabytes: Annotated[
        list[str] | None, Option(metavar="MB", help="Of the model in float32. Default: 0.25,11.8.")
    ] = None,
    rounds: Annotated[int, Option(min=1, metavar="R", help="To time, after warming up.")] = 10,
    assignments: options.Assignments = None,
    byzantine: options.Attackers = None,
    folder: Annotated[
        Path | None,
        Option(
            "--dir", exists=True, file_okay=False, metavar="DIR", help="For the temporary homes."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each run.")] = False,
) -> None:
    """Time real rounds, beside this machine's floor. It uses the synthetic task.

    Example: dflc bench --nodes 4,7 --megabytes 45 --dir /dev/shm
    """
    counts, flags = _numbers(_items(nodes, "4"), "--nodes"), options.flags_by_node(byzantine)
    if not all(0 < count <= MAX_NODES for count in counts):
        raise UsageError(f"--nodes takes 1 to {MAX_NODES}")
    from dflc_node.lab.bench import figures, floor
    from dflc_node.lab.bench import measure as bench

    speeds = floor.Speeds.measure(folder)
    for count, size in product(counts, _items(megabytes, "0.25,11.8")):
        found = bench.measure(
            count, size, assignments or (), rounds=rounds, folder=folder, byzantine=flags
        )
        least = speeds.floor(count, found.model, found.payload)
        print((figures.as_json if as_json else figures.as_text)(found, least), flush=True)


@app.command(epilog=_EXPERIMENTS, no_args_is_help=True)
@stoppable()
def reproduce(
    names: Annotated[
        list[str], Argument(metavar="NAME", help="Experiments, or fusion, dfl-c or all.")
    ],
    quick: Annotated[bool, Option("--quick", help="A few points each, in minutes.")] = False,
    full: Annotated[bool, Option("--full", help="The papers' own scale, for a GPU.")] = False,
    assignments: options.Assignments = None,
    jobs: Jobs = 0,
    out: Annotated[
        Path | None, Option(file_okay=False, metavar="DIR", help="Default: dflc-results/SCALE.")
    ] = None,
) -> None:
    """Run the papers' experiments, each into NAME.csv and NAME.png. Run it again to resume.

    --set reaches the experiments that learn from images, as in site.data=FOLDER.

    Example: dflc reproduce table-1 t-acs --quick
    """
    if quick and full:
        raise UsageError("give only one of --quick and --full")
    chosen = catalogue.chosen(names)
    from dflc_node.lab.reproduce import runner
    from dflc_node.lab.reproduce.experiment import Scale

    scale = Scale("quick" if quick else "full" if full else "standard", tuple(assignments or ()))
    for path in runner.reproduce(chosen, scale, out or Path("dflc-results", scale.name), jobs):
        print(f"Wrote {path} and {path.stem}.png", flush=True)


def _items(given: Iterable[str] | None, default: str) -> list[str]:
    """Split at commas, except between the options of one name."""
    items: list[str] = []
    for text in given or (default,):
        for part in (part.strip().lower() for part in text.split(",")):
            if items and "=" in part.partition(":")[0]:
                items[-1] += f",{part}"
            else:
                items.append(part)
    return list(dict.fromkeys(items))


def _numbers(items: Iterable[str], option: str) -> list[int]:
    numbers: list[int] = []
    for item in items:
        first, _, last = item.partition("-")
        last = last or first
        if not (first.isdecimal() and last.isdecimal() and 0 <= int(last) - int(first) < 10**5):
            raise UsageError(f"{option} cannot be {item!r}; give whole numbers, as in 4,7 or 0-3")
        numbers += range(int(first), int(last) + 1)
    return numbers


def _pair(text: str) -> tuple[int, int]:
    node, _, rounds = (part.strip() for part in text.partition("="))
    if not (node.isdecimal() and rounds.isdecimal()):
        raise UsageError(f"--slow cannot be {text!r}; write a node and its rounds, as in 0=3")
    return int(node), int(rounds)
