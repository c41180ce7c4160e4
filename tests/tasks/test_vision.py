import errno
import os
import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from torchvision.datasets import FashionMNIST

from dflc_node.errors import DflcError, UsageError
from dflc_node.home.settings import task_options
from dflc_node.tasks import catalogue
from dflc_node.tasks.builtin import images, partitions
from dflc_node.tasks.builtin.site_images import SiteImages
from dflc_node.tasks.task import Site, Turn
from tests.conftest import FASHION_MNIST
from tests.tasks.test_own import update_of


def site(index=0, local=None, **agreed):
    local = task_options("vision", "site", {"data": FASHION_MNIST} | (local or {}))
    return Site(index, 4, "cpu", 0, task_options("vision", "task", agreed) | local)


@pytest.fixture
def cifar(tmp_path):
    """Generated files in the archive's format. Each image's first plane holds its label."""
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        data = np.random.default_rng(0).integers(256, size=(20, 3072), dtype=np.uint8)
        data[:, :1024] = (labels := np.arange(20) % 10)[:, None]
        (folder / name).write_bytes(pickle.dumps({b"data": data, b"labels": labels.tolist()}, 2))
    return tmp_path


def test_the_download_gives_what_debian_installs(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Debian has compressed the files anew, which changed their checksums.
    monkeypatch.setattr(FashionMNIST, "resources", [(n, None) for n, _ in FashionMNIST.resources])
    handler = partial(SimpleHTTPRequestHandler, directory=FASHION_MNIST)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(FashionMNIST, "mirrors", [mirror + "gone/"])
        with pytest.raises(DflcError, match=r"cannot download fashion-mnist .*site\.data"):
            images.load.__wrapped__("fashion-mnist", None)
        monkeypatch.setattr(FashionMNIST, "mirrors", [mirror])
        _, downloaded = images.load.__wrapped__("fashion-mnist", None)
        server.shutdown()
    theirs = FashionMNIST(tmp_path / "dflc", train=False)
    for test in (downloaded, images.load("fashion-mnist", FASHION_MNIST)[1]):
        assert np.array_equal(test.pixels[:, 0], theirs.data)
        assert np.array_equal(test.labels, theirs.targets)


def test_cifar_is_read_plane_by_plane(cifar):
    train, test = images.load("cifar10", str(cifar))
    assert (train.pixels.shape, len(test.labels)) == ((100, 3, 32, 32), 20)
    assert (train.pixels[:, 0] == train.labels[:, None, None]).all()


def test_bad_folders_are_refused_and_run_no_code(cifar):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(cifar / "ran"),)

    (cifar / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Call()))
    with pytest.raises(UsageError, match="damaged"):
        images.load("cifar10", str(cifar))
    assert not (cifar / "ran").exists()
    with pytest.raises(UsageError, match="has no train-images-idx3-ubyte"):
        images.load("fashion-mnist", str(cifar))


@pytest.mark.parametrize("network", ["mlp", "lenet5", "resnet18", "resnet50"])
@pytest.mark.parametrize("dataset", ["fashion-mnist", "cifar10"])
def test_every_network_trains_on_both(network, dataset, cifar, monkeypatch):
    if network.startswith("resnet"):
        from dflc_node.tasks.builtin.convnets import RECIPES

        monkeypatch.setitem(RECIPES, network, RECIPES[network]._replace(batch=2))
    local = {"steps": 1, "tests": 4} | ({"data": str(cifar)} if dataset == "cifar10" else {})
    task = catalogue.build("vision", site(0, local, dataset=dataset, network=network))
    changes = update_of(task).parameters.values()
    assert all(np.isfinite(change).all() for change in changes)
    assert any(change.any() for change in changes)
    assert task.evaluate()["accuracy"] in (0, 0.25, 0.5, 0.75, 1)


def test_partitions_skew_as_asked():
    labels = np.arange(20_000) % 10

    def table(partition):
        dealt = partitions.owners(labels, partition, 4, seed=1)
        return np.histogram2d(dealt, labels, (4, 10), [(0, 4), (0, 10)])[0] / 2000

    skews = [table(p).max(axis=0).mean() for p in ("iid", "dirichlet:0.5", "dirichlet:0.05")]
    assert skews == pytest.approx([0.26, 0.6, 0.9], abs=0.1)
    assert table("lone:2")[0, :3] == pytest.approx([1, 1, 0.25], abs=0.05)


def test_incremental_data_grows_and_keeps_what_it_had():
    site_images = SiteImages(site(incremental=True), 32)
    assert [len(site_images.available(round)) for round in (1, 2, 20, 99)] == [
        750,
        1500,
        15000,
        15000,
    ]
    assert set(site_images.available(1)) < set(site_images.available(2))
    assert not set(site_images.available(99)) & set(SiteImages(site(1), 32).available(1))


def test_a_site_that_is_dealt_nothing_sends_nothing(cifar):
    options = site(0, {"data": str(cifar)}, dataset="cifar10", network="mlp").options
    empty = Site(127, 128, "cpu", 0, options)
    assert len(SiteImages(empty, 32).examples(Turn(1))[0].labels) == 0
    assert not any(a.any() for a in update_of(catalogue.build("vision", empty)).parameters.values())


def test_without_locks_two_nodes_download_side_by_side(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def fetch(root, download):
        if not (made := Path(root, "FashionMNIST")).exists():
            made.mkdir()
            if rivals:
                rivals.pop()("fashion-mnist")
            (made / "images").open("x").close()
        assert (made / "images").exists()

    rivals = [images._download]
    monkeypatch.setattr("fcntl.lockf", no_locks)
    monkeypatch.setattr("torchvision.datasets.FashionMNIST", fetch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = images._download("fashion-mnist")
    assert {path.name for path in folder.iterdir()} == {"FashionMNIST", "lock"}
