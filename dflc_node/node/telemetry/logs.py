"""A node's log: text for people, or a JSON object a line for machines."""

import json
import logging
import sys
from datetime import UTC, datetime

from dflc_node.errors import DflcError
from dflc_node.home.settings import Local
from dflc_node.node import supervision


class _Json(logging.Formatter):
    def __init__(self, node: int) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), super().format(record)
        return json.dumps({"time": time, "level": level, "node": self._node, "message": message})


def start_logging(local: Local, node: int) -> None:
    handler, text = (
        logging.StreamHandler(),
        logging.Formatter("%(asctime)s %(levelname)s %(message)s"),
    )
    handler.setFormatter(_Json(node) if local.log_format == "json" else text)
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(local.log_format == "json")
    logging.getLogger("dflc_node").setLevel(local.log_level.upper())


def log_failure(local: Local, error: DflcError) -> int:
    """Write the line that ends a node, and return its exit status."""
    for note in getattr(error, "__notes__", ()):  # the traceback of a task's own code
        logging.getLogger(__name__).error("%s", note)
    supervision.tell("failed", str(error))
    if local.log_format == "json":
        logging.getLogger(__name__).critical("%s", error)
    else:
        print(f"dflc: {error}", file=sys.stderr)
    return error.exit_status
