"""status, export and verify. They only read a home, so they work beside a running node."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from dflc_node.cli import options
from dflc_node.errors import UsageError
from dflc_node.wire.quorums import node_names

app = Typer()


@app.command()
def status(
    path: options.HomePath,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a home's last final round.

    Example: dflc status cluster/node0 --json
    """
    from dflc_node.aggregation.reasons import explain
    from dflc_node.home.home import Home
    from dflc_node.home.status import status

    found = status(Home(path))
    if as_json:
        print(json.dumps(found))
        return
    process = f"running (pid {found['pid']})" if found["running"] else "not running"
    print(f"node{found['node']} of {found['nodes']}, task {found['task']}: {process}")
    if found["recovering"]:
        print("It is recovering: it observes, and does not vote yet.")
    print(f"genesis  {found['genesis']}\nmodel    {found['model']}")
    print(
        f"round    {found['round']}, certified by {node_names(found['signers']) or 'the genesis'}"
    )
    columns = zip(found["trust"], found["weights"], map(explain, found["reasons"]), strict=True)
    for node, (trust, weight, why) in enumerate(columns):
        print(f"{f'node{node}':8} trust {trust:.2f}  weight {weight:.2f}  {why}".rstrip())


@app.command()
def export(
    path: options.HomePath,
    target: Annotated[Path, Argument(metavar="MODEL.safetensors", help="The file to write.")],
    round: Annotated[
        int | None, Option(min=0, metavar="R", help="An earlier round that `keep_every` kept.")
    ] = None,
) -> None:
    """Write the last final model, with its certificate.

    Example: dflc export cluster/node0 model.safetensors
    """
    from dflc_node.home import audit
    from dflc_node.home.home import Home

    state = audit.export(Home(path), target, round)
    print(f"Wrote the model of round {state.round} ({state.model.hex()[:12]}) to {target}")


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
    from dflc_node.home import audit
    from dflc_node.home.home import Home, read_genesis

    if not path.is_file():
        home = Home(path)
        state, proof = audit.verify_home(home, read_genesis(genesis) if genesis else home.genesis)
    elif genesis:
        state, proof = audit.verify_export(path, read_genesis(genesis))
    else:
        raise UsageError("a model is checked against its cluster's genesis; add --genesis FILE")
    signers = node_names(node for node, _ in proof.signatures) if proof else "the genesis"
    print(f"OK: round {state.round}, model {state.model.hex()}, certified by {signers}")
