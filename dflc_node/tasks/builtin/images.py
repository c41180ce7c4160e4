"""Fashion-MNIST and CIFAR-10, from a folder or downloaded by torchvision."""

import fcntl
import gzip
import os
import pickle
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.errors import DflcError, UsageError

CLASSES = 10
SHAPES = {"fashion-mnist": (1, 28, 28), "cifar10": (3, 32, 32)}


class Images(NamedTuple):
    pixels: NDArray[np.uint8]  # (images, channels, height, width)
    labels: NDArray[np.intp]


@cache
def load(dataset: str, data: str | None) -> tuple[Images, Images]:
    """The training images and the test images."""
    folder = Path(data).expanduser() if data is not None else _download(dataset)
    read = _fashion_mnist if dataset == "fashion-mnist" else _cifar10
    try:
        return read(folder, train=True), read(folder, train=False)
    except (
        ValueError,
        KeyError,
        EOFError,
        gzip.BadGzipFile,
        zlib.error,
        pickle.PickleError,
    ) as error:
        raise UsageError(
            f"the {dataset} files in {folder} are damaged ({error}); get them anew"
        ) from error


def _download(dataset: str) -> Path:
    from torchvision.datasets import CIFAR10, FashionMNIST

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dflc"
    folder.mkdir(parents=True, exist_ok=True)
    fetch, name = (
        (FashionMNIST, "FashionMNIST")
        if dataset == "fashion-mnist"
        else (CIFAR10, "cifar-10-batches-py")
    )
    with (folder / "lock").open("w") as lock:
        # The nodes on a machine download once between them. On a file system without locks each
        # downloads apart, and the first to finish moves its copy into place.
        with suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        try:
            if not (folder / name).exists():
                with TemporaryDirectory(prefix="download-", dir=folder) as own:
                    fetch(own, download=True)
                    with suppress(OSError):
                        Path(own, name).rename(folder / name)
            fetch(folder, download=True)  # checks the files, and fetches any that are missing
        except (OSError, RuntimeError) as error:
            raise DflcError(
                f"cannot download {dataset} ({' '.join(str(error).split())}); "
                "put it in a folder, and name that with --set site.data=FOLDER"
            ) from error
    return folder


def _find(folder: Path, name: str) -> Path:
    """As Debian installs it, or as torchvision or tar unpack it."""
    for within in ("", "raw", "FashionMNIST/raw", "fashion-mnist", "cifar-10-batches-py"):
        for path in (folder / within / name, folder / within / f"{name}.gz"):
            if path.is_file():
                return path
    problem = f"has no {name}" if folder.exists() else "does not exist"
    raise UsageError(f"site.data: {folder} {problem}; name the folder that holds the data set")


def _fashion_mnist(folder: Path, *, train: bool) -> Images:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        path = _find(folder, f"{'train' if train else 't10k'}-{name}-ubyte")
        data = path.read_bytes()
        return np.frombuffer(gzip.decompress(data) if path.suffix else data, np.uint8, -1, header)

    return _checked("fashion-mnist", read("images-idx3", 16), read("labels-idx1", 8))


class _ArraysOnly(pickle.Unpickler):
    """A pickle can run code, and torchvision's checksums would refuse a site's own subset."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")
        if (module, name) != ("_codecs", "encode") and not (
            module.partition(".")[0] == "numpy" and name in arrays
        ):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _cifar10(folder: Path, *, train: bool) -> Images:
    batches = []
    for name in [f"data_batch_{n}" for n in range(1, 6)] if train else ["test_batch"]:
        with _find(folder, name).open("rb") as file:
            batch = _ArraysOnly(file, encoding="latin1").load()
        batches.append({os.fsdecode(key): value for key, value in batch.items()})
    pixels, labels = (np.concatenate([b[key] for b in batches]) for key in ("data", "labels"))
    return _checked("cifar10", pixels, labels)


def _checked(dataset: str, pixels: NDArray[Any], labels: NDArray[Any]) -> Images:
    if pixels.dtype != np.uint8 or not np.isin(labels, range(CLASSES)).all():
        raise ValueError("a pixel or a label is out of range")
    return Images(pixels.reshape(len(labels), *SHAPES[dataset]), labels.astype(np.intp))
