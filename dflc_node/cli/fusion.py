"""Decision fusion without any node: generate, train, evaluate and decide."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option, Typer

from dflc_node.cli.stopping import stoppable
from dflc_node.display.outputs import check_writable, claim
from dflc_node.errors import UsageError

app = Typer(help="Tell the true state from sensors, some of which lie.")

_SCENARIOS = """\b
A scenario is alpha=A, k=K or below=H, or one of the sets table, training and global. Add any of
noise, p_mal, p0, rho, missing, synchronized, noise_free and identities=fixed: k=8,p_mal=0.7."""
_RULES = "dawid-skene, majority, chair-varshney, hard-is, soft-is, message-passing, bayes or opt."

Scenarios = Annotated[list[str] | None, Option("--scenario", metavar="S", help="See below.")]
Sensors = Annotated[int | None, Option(min=1, max=1000, metavar="N", help="Default: 20.")]
Window = Annotated[int | None, Option(min=1, max=10**6, metavar="M", help="Steps in a window.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="S")]
Labelled = Annotated[Path | None, Option(metavar="FILE", help="Reports with a `state` column.")]
ModelFile = Annotated[Path | None, Option(metavar="FILE", help="From `train` or `dflc export`.")]


@app.command(epilog=_SCENARIOS)
@stoppable()
def generate(
    target: Annotated[Path | None, Argument(metavar="[OUT.csv]", help="Default: print.")] = None,
    scenarios: Scenarios = None,
    sensors: Sensors = None,
    window: Window = None,
    windows: Annotated[int, Option(min=1, metavar="W", help="How many.")] = 1000,
    seed: Seed = 0,
    long: Annotated[bool, Option("--long", help="A row for each report.")] = False,
) -> None:
    """Write labelled reports: by default, windows of 4 steps in which 30% of 20 sensors lie.

    Example: dflc fusion generate reports.csv --scenario k=8 --window 50 --windows 1
    """
    from fusion_models import sets, writing

    with _mistakes():
        law = sets.mixed(scenarios or ["alpha=0.3"], sensors or 20, window or 4)
        if target and target.is_file():
            raise UsageError(f"{target} exists; choose another name or remove it")
        try:
            with _output(target) as file:
                writing.write(file, writing.generated(law, windows, seed, long=long))
        except BaseException:  # a part would pass for the whole, and block the next attempt
            if target and target.is_file():
                target.resolve().unlink()
            raise


@app.command(epilog=_SCENARIOS)
def train(
    target: Annotated[Path, Argument(metavar="MODEL.safetensors", help="The file to write.")],
    network: Annotated[str, Option(metavar="NAME", help="Or paper, or small.")] = "equivariant",
    scenarios: Scenarios = None,
    data: Labelled = None,
    sensors: Annotated[str | None, Option(metavar="N[-N]", help="Default: 10-100, or 20.")] = None,
    window: Annotated[str | None, Option(metavar="M[-M]", help="Default: 4-50, or 4.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="E", help="Over a fixed set.")] = None,
    samples: Annotated[int, Option(min=2, metavar="K", help="Its windows per scenario.")] = 200,
    steps: Annotated[int | None, Option(min=1, metavar="K", help="On fresh windows.")] = None,
    minutes: Annotated[float | None, Option(min=0.001, metavar="T", help="Likewise.")] = None,
    seed: Seed = 0,
    device: Annotated[str, Option(metavar="D", help="Or cpu, or cuda:N.")] = "auto",
) -> None:
    """Train a network, by default on every kind of attack by a minority.

    Example: dflc fusion train model.safetensors --minutes 1
    """
    sizes = _sizes(sensors, "--sensors", 1000), _sizes(window, "--window", 1000)
    if data and (scenarios or sensors or len(sizes[1] or "") > 1):
        raise UsageError("--data takes one --window, and neither --scenario nor --sensors")
    from rich.console import Console
    from rich.progress import Progress

    from dflc_node.home.settings import checked_device
    from dflc_node.tasks.devices import choose_device
    from fusion_models import Model, deciding, read_reports, sets, training

    with _mistakes():
        source: training.Data = partial(sets.mixed, scenarios or ["training"])
        if data:
            source = deciding.labelled_windows(read_reports(data), sizes[1][0] if sizes[1] else 4)
        if target.exists():
            Model.check_replaceable(target)
        check_writable(target)
        with Progress(console=Console(stderr=True)) as bar:
            row = bar.add_task("Training", total=1)
            model = training.train(
                network.lower(),
                source,
                sensors=sizes[0],
                window=sizes[1],
                epochs=epochs,
                steps=steps,
                minutes=minutes,
                samples=samples,
                seed=seed,
                device=choose_device(checked_device(device)),
                progress=lambda done, _: bar.update(row, completed=done),
            )
            bar.update(row, completed=1)
        model.save(target)
    print(f"Wrote {target}. Measure it with: dflc fusion evaluate --model {target}")


@app.command(epilog=_SCENARIOS)
def evaluate(
    model: ModelFile = None,
    rules: Annotated[list[str] | None, Option("--rule", metavar="NAME", help=_RULES)] = None,
    scenarios: Scenarios = None,
    data: Labelled = None,
    sensors: Sensors = None,
    window: Window = None,
    windows: Annotated[int, Option(min=1, metavar="W", help="For each scenario.")] = 10_000,
    seed: Seed = 1,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a model or rules beside majority and the Bayes limit, on the paper's table rows.

    Example: dflc fusion evaluate --rule message-passing --scenario k=9 --window 10
    """
    from dflc_node.display.tables import print_table
    from fusion_models import scoring

    with _mistakes():
        names = [
            name for text in rules or ["dawid-skene"] * (not model) for name in text.split(",")
        ]
        contest = scoring.Contest(model, names, scenarios, sensors, window)
        found = contest.on_file(data) if data else contest.on_generated(windows, seed)
    if as_json:
        print(json.dumps(scoring.as_tree(found)))
    else:
        titles, *rows = scoring.as_rows(found)
        print_table(titles, rows)
        print("± is the farther end of the 95% confidence interval.")


@app.command(epilog=_SCENARIOS)
def decide(
    reports: Annotated[Path, Argument(metavar="REPORTS.csv", help="In long or wide form.")],
    rule: Annotated[
        str | None, Option(metavar="NAME", help=f"{_RULES} Default: the first.")
    ] = None,
    model: ModelFile = None,
    window: Window = None,
    scenarios: Scenarios = None,
    sources: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write each source's reliability here.")
    ] = None,
) -> None:
    """Print item,state,probability. Rules that assume a scenario take alpha=0.3 by default.

    Example: dflc fusion decide reports.csv --sources sources.csv
    """
    if rule and model:
        raise UsageError("give --rule or --model, not both")
    if sources and sources.exists() and any(p and sources.samefile(p) for p in (reports, model)):
        raise UsageError(f"--sources would overwrite {sources}, an input; choose another name")
    import fusion_models
    from fusion_models import choosing, deciding, sets, writing

    if sources:
        header = ",".join(writing.SOURCE_COLUMNS) + "\n"
        claim(sources, header.encode(), "an earlier list of sources", "--sources")
    with _mistakes():
        file, decider = fusion_models.read_reports(reports), None
        if model:
            decider = fusion_models.Model.load(model)
            window = window or decider.window_for(len(file.items))
        law = partial(sets.assumed, scenarios, len(file.sources), window or len(file.items))
        chosen = decider or choosing.rule_named(rule or "dawid-skene", law)
        found = deciding.decide_file(chosen, file, window)
    if sources:
        with _output(sources) as out:
            writing.write(
                out, writing.source_rows(file.sources, *deciding.judge_sources(file, found))
            )
    with _output(None) as out:
        writing.write(out, writing.decision_rows(file.items, found))


@contextmanager
def _mistakes() -> Iterator[None]:
    from fusion_models import FusionError

    try:
        yield
    except FusionError as error:
        raise UsageError(error) from error


def _output(path: Path | None) -> TextIO:
    target = path or sys.stdout.fileno()
    return open(target, "w", encoding="utf-8", newline="", closefd=bool(path))


def _sizes(text: str | None, option: str, limit: int) -> range | None:
    if text is None:
        return None
    first, _, last = (part.strip() for part in text.partition("-"))
    last = last or first
    if not (first.isdecimal() and last.isdecimal() and 0 < int(first) <= int(last) <= limit):
        raise UsageError(f"{option} cannot be {text!r}; give 1 to {limit}, or a range as in 10-20")
    return range(int(first), int(last) + 1)
