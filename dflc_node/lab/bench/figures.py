"""Showing what `dflc bench` measured."""

import json

from dflc_node.lab.bench.measure import Measured
from dflc_node.node.host import cores


def as_json(found: Measured, floor: dict[str, float]) -> str:
    return json.dumps(found._asdict() | {"floor": floor, "floor_seconds": _round(found, floor)})


def as_text(found: Measured, floor: dict[str, float]) -> str:
    lines = [
        f"N = {found.nodes}, {found.model / 1e6:.3g} MB: {found.seconds:.4f} s a round, with "
        f"{found.included:.0%} of the updates. The floor on {cores()} cores is "
        f"{_round(found, floor):.4f} s.",
        f"  A node sends {found.sent / 1e6:.2f} MB and writes {found.written / 1e6:.2f} MB, "
        f"and peaks at {found.memory / 1e6:.0f} MB.",
        f"  {'phase':10}{'seconds':>9}{'CPU':>9}{'floor':>9}",
    ]
    for phase in found.cpu:
        cells = (column.get(phase) for column in (found.phases, found.cpu, floor))
        row = "".join(" " * 9 if cell is None else f"{cell:9.4f}" for cell in cells)
        lines.append(f"  {phase:10}{row}".rstrip())
    return "\n".join(lines)


def _round(found: Measured, floor: dict[str, float]) -> float:
    """All nodes share this machine."""
    return sum(floor.values()) * max(found.nodes / cores(), 1)
