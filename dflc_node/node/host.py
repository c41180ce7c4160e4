"""The machine that a node runs on, and the members that it shares it with."""

import ctypes
import os
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from dflc_node.home.settings import Local
from dflc_node.network.addresses import Address

TURN, LONGEST_TURN = 0.005, 0.05  # seconds on a core, for each member that shares it
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # which neither Python nor most libcs wrap


def cores() -> int:
    """How many this process may keep busy. A container's quota does not show in its affinity."""
    allowed = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        allowed = min(allowed, max(quota // period, 1))
    return allowed


def neighbours(local: Local, me: int) -> list[int]:
    """The members on this machine, this one included."""
    hosts = [_machine(Address.parse(peer).host) for peer in local.peers]
    return [node for node, host in enumerate(hosts) if host == hosts[me]]


def share_cores(crowding: float) -> None:
    """Ask Linux for longer turns, so that members do not keep emptying each other's caches.

    It is a hint, which kernels before 6.12 take only in part. Later threads inherit it.
    """
    call = _SCHED_SETATTR.get(os.uname().machine)
    if crowding > 1 and call and os.sched_getscheduler(0) == os.SCHED_OTHER:
        turn = round(min(TURN * crowding, LONGEST_TURN) * 1e9)
        request = struct.pack("IIQiIQQQ", 48, os.SCHED_BATCH, 0, os.nice(0), 0, turn, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, request, 0)


def _machine(host: str) -> str:
    try:
        return "localhost" if ip_address(host).is_loopback else host
    except ValueError:
        return host
