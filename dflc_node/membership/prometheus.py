"""A Prometheus configuration for a new cluster."""

import json
from collections.abc import Sequence
from importlib.resources import files as resources
from pathlib import Path

from dflc_node.home.settings import Local
from dflc_node.network.addresses import Address
from dflc_node.storage import files

CONFIGURATION, ALERTS = "prometheus.yml", "alerts.yml"


def write_configuration(folder: Path, everyone: Sequence[Local]) -> None:
    targets = [
        str(Address(Address.parse(local.peers[node]).host, local.http.port))
        if local.http.host in ("0.0.0.0", "::")
        else str(Address(local.http.host, local.http.port))
        for node, local in enumerate(everyone)
    ]
    text = f"""\
# Run it with: prometheus --config.file={CONFIGURATION}
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [{ALERTS}]
scrape_configs:
  - job_name: dflc
    static_configs:
      - targets: {json.dumps(targets)}
"""
    files.create(folder / CONFIGURATION, text.encode())
    files.create(folder / ALERTS, resources(__package__).joinpath(ALERTS).read_bytes())
