"""Starting a site's ranks with PyTorch's elastic launcher, which is what `torchrun` uses."""

import logging
import signal
import socket
import sys
from contextlib import suppress

from torch.distributed import TCPStore  # type: ignore[attr-defined]
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from dflc_node.tasks.devices import show_own_gpus
from dflc_node.tasks.process.group import LOOPBACK, worker_command
from dflc_node.tasks.process.keeper import die_with_parent


def launch(address: str, processes: int, scratch: str) -> int:
    """Run the ranks until one fails. Return its exit status, or 128 + the signal that killed it."""
    # The launcher's own store would listen on every interface. It shares this one instead, whose
    # port the kernel has chosen, so that nodes on one host cannot clash.
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    _store = TCPStore(
        LOOPBACK, port, 1, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
    )
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=processes,
        run_id="dflc",
        rdzv_backend="static",
        rdzv_endpoint=f"{LOOPBACK}:{port}",
        rdzv_configs={"rank": 0},
        local_addr=LOOPBACK,
        max_restarts=0,  # the node starts them again, and counts the failure
        logs_specs=DefaultLogsSpecs(scratch),
    )
    program, *arguments = worker_command(address, "${local_rank}")
    try:
        elastic_launch(config, program)(*arguments, scratch)
    except ChildFailedError as error:
        # Once one has failed, the launcher ends the others with SIGTERM.
        codes = [failure.exitcode for failure in error.failures.values()]
        code = min(codes, key=lambda code: code == -signal.SIGTERM)
        return code if code > 0 else 128 - code
    return 0


def main() -> None:
    _, address, processes, device, seat, scratch = sys.argv
    die_with_parent()
    logging.disable()  # the node says what has failed, in its own log's format
    show_own_gpus(device, int(seat), int(processes))
    with suppress(SignalException):
        sys.exit(launch(address, int(processes), scratch))


if __name__ == "__main__":
    main()
