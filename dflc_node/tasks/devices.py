"""Choosing the device to train on, so that a job with a GPU never uses the CPU unnoticed."""

import logging
import os
import warnings
from functools import cache
from pathlib import Path

import torch

from dflc_node.errors import DflcError, UsageError

log = logging.getLogger(__name__)

# Set by a user, a scheduler or a container runtime. The first that is set decides.
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "SLURM_STEP_GPUS",
)
_NO_GPU = ("", "-1", "none", "void", "nodevfiles")
_DEVICE_FILES = Path("/dev")
_USE_CPU = "mend that, or train without a GPU by setting the device to cpu (--set device=cpu)"


def choose_device(asked: str, seat: int = 0, rank: int = 0, processes: int = 1) -> str:
    """Return "cpu", or a "cuda:N" that has run a kernel. Sites on a machine take GPUs in turn.

    Ranks see only their site's GPUs, by `show_own_gpus`, and take one each.
    """
    if asked == "cpu":
        return "cpu"
    gpus = _count_gpus()
    if not gpus and asked == "auto":
        _check_no_gpu_is_wasted()
        return "cpu"
    if not gpus:
        raise UsageError(f"device is {asked}, and torch sees 0 GPUs ({_why_no_gpu()}); {_USE_CPU}")
    if gpus < processes:
        raise UsageError(
            f"processes is {processes}, and with device {asked} torch has {gpus} GPUs for them; "
            "each needs its own, so lower `processes` or set the device to cpu"
        )
    index = rank if processes > 1 else int(asked.partition(":")[2] or seat % gpus)
    if index >= gpus:
        raise UsageError(f"device is {asked}, and torch sees {gpus} GPUs; choose auto or cpu")
    try:
        _run_kernel(device := f"cuda:{index}")
    except Exception as error:
        raise DflcError(f"torch cannot run on {device} ({_cause(error)}); {_USE_CPU}") from error
    return device


def show_own_gpus(asked: str, seat: int, processes: int) -> None:
    """Hide all but the site's GPUs from the ranks that this process will start.

    Lightning and Hugging Face put rank r on "cuda:r", so that has to be the site's rth GPU.
    """
    if asked == "cpu" or not (gpus := _count_gpus()):
        return
    if first := asked.partition(":")[2]:
        own = list(range(int(first), gpus))[:processes]
    else:
        own = [(seat * processes + rank) % gpus for rank in range(min(processes, gpus))]
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    visible = os.environ[name].split(",") if name in os.environ else range(gpus)
    os.environ[name] = ",".join(str(visible[index]) for index in own)


def _count_gpus() -> int:
    with warnings.catch_warnings(action="ignore"):  # `_why_no_gpu` gives the cause in one line
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _run_kernel(device: str) -> None:
    """torch also lists GPUs that are busy, or that it has no code for. `item` awaits the error."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, device=device).add(1).item()


def _check_no_gpu_is_wasted() -> None:
    """torch has no GPU. Refuse if this job was given one, and warn if the machine has one."""
    for name in _GPU_VARIABLES:
        value = os.environ.get(name, "all")  # CUDA's images say "all" even where there is none
        if value.strip().lower() in _NO_GPU:
            return
        if value != "all":
            raise UsageError(
                f"this job was given a GPU ({name}={value}), and torch cannot use it "
                f"({_why_no_gpu()}); {_USE_CPU}"
            )
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        _warn_once(
            f"this machine has a GPU that torch cannot use ({_why_no_gpu()}), so training runs on "
            "the CPU; set the device to cpu if that is meant"
        )


def _why_no_gpu() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except Exception as error:
        return _cause(error)
    return "it gives no reason"


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
