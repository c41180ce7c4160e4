"""A job with a GPU never trains on the CPU unnoticed. Every GPU here is a mock."""

import os

import pytest
import torch

from dflc_node import Site, TorchTask
from dflc_node.errors import DflcError
from dflc_node.tasks import catalogue, devices

TOO_OLD = "The NVIDIA driver on your system is too old"


def raising(text):
    def fail(*_, **__):
        raise RuntimeError(f"{text}\nCompile with TORCH_USE_CUDA_DSA")

    return fail


@pytest.fixture(autouse=True)
def _an_old_driver(monkeypatch, tmp_path):
    for name in devices._GPU_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raising(TOO_OLD))
    devices._warn_once.cache_clear()
    catalogue._warn_of_unused_gpu.cache_clear()


@pytest.mark.parametrize(
    ("name", "value"), [("CUDA_VISIBLE_DEVICES", "0"), ("NVIDIA_VISIBLE_DEVICES", "GPU-1f")]
)
def test_auto_refuses_a_job_whose_gpu_cannot_be_used(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(DflcError, match=rf"{name}={value}.*\({TOO_OLD}\).*device=cpu"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu") == "cpu"


def test_cuda_is_refused_with_the_cause():
    with pytest.raises(DflcError, match=TOO_OLD):
        devices.choose_device("cuda")


def test_auto_warns_only_of_a_gpu_that_is_there_and_not_hidden(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "all")
    assert devices.choose_device("auto") == "cpu"
    (tmp_path / "nvidia0").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (devices.choose_device("auto"), caplog.text) == ("cpu", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert devices.choose_device("auto") == "cpu"
    assert TOO_OLD in caplog.text


def test_a_gpu_that_runs_no_kernel_is_refused_in_one_line(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raising("no kernel image is available"))
    with pytest.raises(DflcError, match=r"cuda:0 \(no kernel image is available\); mend"):
        devices.choose_device("auto")


def test_a_task_that_can_only_use_the_cpu_says_so(caplog):
    assert catalogue.build("synthetic", Site(0, 1, "cuda", 0, {"megabytes": 0.01})).device == "cpu"
    assert "can only train on the CPU" in caplog.text


def test_a_task_tells_where_its_author_put_the_model():
    task = TorchTask(torch.nn.Linear(2, 2, device="meta"), print)
    assert task.at(Site(0, 1, "cpu", 0, {})).device == "meta"


@pytest.mark.parametrize(
    ("asked", "seat", "own"),
    [("auto", 0, "4,5"), ("cuda", 1, "6,7"), ("auto", 2, "4,5"), ("cuda:1", 0, "5,6")],
)
def test_each_rank_gets_a_gpu_of_its_own_among_its_site_s(monkeypatch, asked, seat, own):
    monkeypatch.setenv(name := "CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(os.environ[name].split(",")))
    monkeypatch.setattr(devices, "_run_kernel", lambda _: None)
    devices.show_own_gpus(asked, seat, 2)
    assert os.environ[name] == own
    assert [devices.choose_device(asked, seat, rank, 2) for rank in (0, 1)] == ["cuda:0", "cuda:1"]
    with pytest.raises(DflcError, match=r"processes is 3.* 2 GPUs"):
        devices.choose_device(asked, seat, 0, 3)
