"""status, export, verify, backup, restore and upgrade: the commands on a home's files."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from dflc_node.cli import options
from dflc_node.errors import DamageError, UsageError
from dflc_node.wire.quorums import node_names

app = Typer()


@app.command()
def status(
    path: options.HomePath,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a home's last final round. It exits 1 if the home is damaged.

    Example: dflc status cluster/node0 --json
    """
    from dflc_node.home.home import Home
    from dflc_node.home.status import status

    found = status(Home(path))
    if as_json:
        print(json.dumps(found))
    else:
        _print_status(found)
    if found["damage"]:
        raise DamageError(found["damage"])


def _print_status(found: dict[str, Any]) -> None:
    from dflc_node.aggregation.reasons import explain
    from dflc_node.ledger.genesis import FORMAT

    process = f"running (pid {found['pid']})" if found["running"] else "not running"
    print(f"node{found['node']} of {found['nodes']}, task {found['task']}: {process}")
    if found["format"] < FORMAT:
        print(f"It has format {found['format']}, and needs `dflc upgrade` before it runs again.")
    if found["recovering"]:
        print("It is recovering: it observes, and does not vote yet.")
    for problem in filter(None, (found["frozen"], found["failing"])):
        print(f"{problem[0].upper()}{problem[1:]}.")
    if found["damage"]:
        print("It is damaged, so what follows may be out of date.")
    print(f"genesis  {found['genesis']}\nmodel    {found['model']}")
    print(
        f"round    {found['round']}, certified by {node_names(found['signers']) or 'the genesis'}"
    )
    columns = zip(found["trust"], found["weights"], found["reasons"], strict=True)
    for node, (trust, weight, reasons) in enumerate(columns):
        why = explain(reasons, found["guests"].get(str(node)))
        print(f"{f'node{node}':8} trust {trust:.2f}  weight {weight:.2f}  {why}".rstrip())


@app.command()
def export(
    path: options.HomePath,
    target: Annotated[Path, Argument(metavar="MODEL.safetensors", help="The file to write.")],
    round: Annotated[
        int | None, Option(min=0, metavar="R", help="An earlier round, if its model was kept.")
    ] = None,
    best: Annotated[bool, Option("--best", help="The best model, by the setting `best`.")] = False,
    adapter: Annotated[
        bool, Option("--adapter", help="Write a folder with only peft's adapter, such as LoRA's.")
    ] = False,
) -> None:
    """Write the last final model, with its certificate.

    Example: dflc export cluster/node0 model.safetensors
    """
    from dflc_node.home.export import export
    from dflc_node.home.home import Home

    state = export(home := Home(path), target, round, best=best, adapter=adapter)
    print(f"Wrote the model of round {state.round} ({state.model.hex()[:12]}) to {target}")
    if home.genesis.start.adapter and not adapter:
        print("It includes the frozen base. With --adapter, a folder gets only what peft loads.")


@app.command()
def verify(
    path: Annotated[Path, Argument(metavar="HOME|MODEL.safetensors", help="What to check.")],
    genesis: Annotated[
        Path | None,
        Option(metavar="FILE", help="The cluster's genesis.json, from a trusted source."),
    ] = None,
) -> None:
    """Check the signatures on a home's ledger, or on an export.

    Example: dflc verify model.safetensors --genesis cluster/genesis.json
    """
    from dflc_node.home.export import ADAPTER, verify_export
    from dflc_node.home.home import Home, read_genesis
    from dflc_node.home.verify import verify_home

    if not (path.is_file() or (path / ADAPTER).is_file()):
        home = Home(path)
        state, proof = verify_home(home, read_genesis(genesis) if genesis else home.genesis)
    elif genesis:
        state, proof = verify_export(path, read_genesis(genesis))
    else:
        raise UsageError("a model is checked against its cluster's genesis; add --genesis FILE")
    signers = node_names(node for node, _ in proof.signatures) if proof else "the genesis"
    print(f"OK: round {state.round}, model {state.model.hex()}, certified by {signers}")


@app.command()
def backup(
    path: options.HomePath,
    target: Annotated[Path, Argument(metavar="FILE", help="The tar file to write.")],
) -> None:
    """Copy a home into one file, private keys included. Its node may be running.

    Example: dflc backup cluster/node0 node0.tar
    """
    from dflc_node.home.backup import back_up
    from dflc_node.home.home import Home

    state = back_up(Home(path), target)
    print(f"Wrote round {state.round} of {path} to {target}. Keep it private: it holds the keys.")


@app.command()
def restore(
    source: Annotated[Path, Argument(metavar="FILE", help="From `dflc backup`.")],
    path: Annotated[Path, Argument(metavar="HOME", help="A new or empty folder.")],
) -> None:
    """Make a home from a backup.

    Example: dflc restore node0.tar cluster/node0
    """
    from dflc_node.home.backup import unpack
    from dflc_node.home.folders import new_folder
    from dflc_node.home.home import PRIVATE, Home

    with new_folder(path) as draft:
        path.chmod(PRIVATE)
        unpack(source, draft)
    print(f"Restored round {Home(path).ledger().final}. Next: dflc run {shlex.quote(str(path))}")


@app.command()
def upgrade(
    path: Annotated[Path, Argument(metavar="HOME|DIR", help="One home, or a folder of homes.")],
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="A member's export of the last final round."),
    ] = None,
) -> None:
    """Take stopped homes of an earlier release on to this one, with their rounds and model.

    All members upgrade at one round. A home that stopped earlier needs --from.

    Example: dflc upgrade cluster/node2 --from model.safetensors
    """
    from dflc_node.home.home import Home, homes_in
    from dflc_node.home.upgrade import upgrade

    genesis, changed = upgrade(homes_in(path) or [Home(path)], source)
    if not changed:
        print(f"{path} has format {genesis.document.format} already; there is nothing to do.")
        return
    print(f"Upgraded {node_names(home.index for home in changed)} at round {genesis.state.round}.")
    print(f"Every member's new genesis must be {genesis.digest.hex()}")
