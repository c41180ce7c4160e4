"""A model as a safetensors file with its certificate: writing one, and checking one."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from dflc_node.aggregation.layout import Array, dtype_named, raw, views
from dflc_node.aggregation.structure import Adapter, Tensor
from dflc_node.errors import DamageError, DflcError, UsageError, check_format
from dflc_node.home.certified import best_round, check_proof, final_model, newest_whole
from dflc_node.home.home import Home
from dflc_node.ledger.genesis import FORMAT, Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import files
from dflc_node.wire.blobs import digest_of
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Certificate

_KEY = "dflc"
_FRAMEWORK = {"format": "pt"}  # without it, transformers and accelerate refuse a file
ADAPTER, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"


class _Metadata(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The value of the key "dflc" in an exported file."""

    format: int  # that of the genesis
    genesis: str
    task: str
    options: dict[str, Any]  # the `task.*` settings
    round: int
    model: str
    proof: str  # base64 of the msgpack of (states, certificate)
    adapter: bool = False  # it has peft's names, and no frozen base
    upgraded: str = ""  # the genesis, if it is an upgrade's: a verifier may have only the first


def frozen_tensors(home: Home) -> dict[str, Array]:
    return views(home.genesis.start.frozen, base.data) if (base := home.base()) else {}


def export(
    home: Home, target: Path, round: int | None = None, *, best: bool = False, adapter: bool = False
) -> State:
    """With `adapter`, the target is a folder that peft loads."""
    if best and round is not None:
        raise UsageError("give only one of --round and --best")
    states, certificate, model, genesis = final_model(home, best_round(home) if best else round)
    start, (parameters, buffers) = home.genesis.start, home.genesis.layout.named(model.data)
    arrays = {**parameters, **buffers}
    if adapter:
        names = _adapter(home.genesis, arrays.keys()).names
        arrays, target = {names.get(name, name): a for name, a in arrays.items()}, target / ADAPTER
    else:
        arrays |= frozen_tensors(home)
        arrays |= {name: arrays[first] for name, first in start.tied.items()}
    _check_target(home, target, states[0].round)
    metadata = _FRAMEWORK | {_KEY: _describe(genesis, states, certificate, adapter=adapter)}
    try:
        if adapter and start.adapter:
            target.parent.mkdir(exist_ok=True)
            files.replace(target.with_name(ADAPTER_CONFIG), start.adapter.config.encode())
        with files.drafted(target) as draft:
            save_file(arrays, draft, metadata)
            _sort_metadata(draft)
    except (OSError, SafetensorError) as error:
        raise DflcError(f"cannot write {target}: {getattr(error, 'strerror', error)}") from error
    return states[0]


def _sort_metadata(path: Path) -> None:
    """safetensors writes the keys in a random order, and every node is to export the same bytes."""
    framework = msgspec.json.encode(_FRAMEWORK)[1:-1]
    with path.open("r+b") as file:
        header = file.read(int.from_bytes(file.read(8), "little"))
        start = b'{"__metadata__":{'
        if not header.startswith(start + framework):
            rest = header.removeprefix(start).replace(b"," + framework, b"", 1)
            file.seek(8)
            file.write(start + framework + b"," + rest)


def _adapter(genesis: Genesis, trained: Collection[str]) -> Adapter:
    if not (adapter := genesis.start.adapter):
        raise UsageError(
            "this cluster does not train one adapter of peft's; export the whole model"
        )
    for name in adapter.names.keys() - trained:
        raise UsageError(f"the adapter's {name!r} is frozen or tied; export the whole model")
    return adapter


def verify_export(path: Path, genesis: Genesis) -> tuple[State, Certificate | None]:
    """`genesis` may be from before or after an upgrade. `path` may be an adapter's folder."""
    states, certificate, _ = read_export(path / ADAPTER if path.is_dir() else path, genesis)
    return states[0], certificate


def read_export(
    path: Path, genesis: Genesis
) -> tuple[list[State], Certificate | None, dict[str, Array]]:
    """Its proof and its tensors, checked."""
    start = genesis.start
    trained = (*start.parameters, *start.buffers)
    for tensor in (*trained, *start.frozen):
        dtype_named(tensor.dtype)  # or safetensors would not know bfloat16
    try:
        with safe_open(path, "numpy") as file:
            states, certificate, is_adapter = _read_proof(path, genesis, file.metadata() or {})
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, TypeError) as error:
        raise DamageError(f"{path} is not a readable safetensors file ({error})") from error
    if is_adapter:
        adapter = _adapter(genesis, [tensor.name for tensor in trained])
        config = path.with_name(ADAPTER_CONFIG)
        if not config.is_file() or config.read_bytes().split() != adapter.config.encode().split():
            raise DamageError(f"{config} is missing, or not the one that the genesis holds")
        ours = {saved: name for name, saved in adapter.names.items()}
        if arrays.keys() != {adapter.names.get(tensor.name, tensor.name) for tensor in trained}:
            raise DamageError(f"{path} does not hold the tensors that the genesis names")
        arrays = {ours.get(name, name): array for name, array in arrays.items()}
        start = start.model_copy(update={"frozen": (), "tied": {}})
    copies = {name: arrays.pop(name) for name in start.tied.keys() & arrays.keys()}
    found = {Tensor(name, array.dtype.name, array.shape) for name, array in arrays.items()}
    if found != {*trained, *start.frozen} or len(copies) != len(start.tied):
        raise DamageError(f"{path} does not hold the tensors that the genesis names")
    model, base = (digest_of(raw(arrays[t.name]) for t in part) for part in (trained, start.frozen))
    untied = any(_content(copy) != _content(arrays[start.tied[n]]) for n, copy in copies.items())
    if model != states[0].model or (start.frozen and base.hex() != start.base) or untied:
        raise DamageError(f"the weights in {path} are not those that were certified")
    return states, certificate, arrays


def _content(array: Array) -> object:
    return array.dtype, array.shape, digest_of([raw(array)])


def _describe(
    genesis: Genesis, states: list[State], certificate: Certificate | None, *, adapter: bool
) -> str:
    proof = b64encode(encode(([state.stored for state in states], certificate))).decode()
    metadata = _Metadata(
        genesis.document.format,
        genesis.digest.hex(),
        genesis.start.task,
        genesis.settings.task,
        states[0].round,
        states[0].model.hex(),
        proof,
        adapter,
        json.dumps(json.loads(genesis.text)) if genesis.previous else "",
    )
    return msgspec.json.encode(metadata).decode()


def _read_proof(
    path: Path, genesis: Genesis, metadata: dict[str, str]
) -> tuple[list[State], Certificate | None, bool]:
    try:
        check_format(path, msgspec.json.decode(metadata[_KEY], type=dict)["format"], FORMAT)
        found = msgspec.json.decode(metadata[_KEY], type=_Metadata)
        stored, certificate = msgspec.msgpack.decode(
            b64decode(found.proof), type=tuple[list[msgspec.Raw], Certificate | None]
        )
        states = list(map(State.decode, stored))
    except (KeyError, ValueError) as error:
        raise DamageError(f"{path} carries no readable certificate; use `dflc export`") from error
    genesis = _certified_under(path, found, genesis)
    check_proof(genesis, states, certificate, path)
    described = {_KEY: _describe(genesis, states, certificate, adapter=found.adapter)}
    if _FRAMEWORK | metadata != _FRAMEWORK | described:
        raise DamageError(f"the metadata of {path} was changed")
    return states, certificate, found.adapter


def _certified_under(path: Path, found: _Metadata, trusted: Genesis) -> Genesis:
    """An upgrade keeps the members' keys. So their signatures under it prove that it took place."""
    known = trusted.lineage
    if found.upgraded:
        later = Genesis(found.upgraded.encode(), f"the genesis in {path}")
        known += [later] * any(genesis.digest == trusted.digest for genesis in later.lineage)
    for genesis in known:
        if genesis.digest.hex() == found.genesis:
            return genesis
    raise DamageError(f"{path} comes from another cluster than that genesis")


def _check_target(home: Home, target: Path, round: int) -> None:
    """Only an export is replaced, and not one that is later than all that this home can give."""
    if not target.exists() or (target.is_file() and target.stat().st_size == 0):
        return
    try:
        with safe_open(target, "numpy") as file:
            found = msgspec.json.decode((file.metadata() or {})[_KEY], type=_Metadata)
    except (SafetensorError, OSError, KeyError, ValueError):
        raise UsageError(f"{target} exists and is not a dflc export; choose another name") from None
    ours = any(genesis.digest.hex() == found.genesis for genesis in home.genesis.lineage)
    later = ours and found.round > round
    if later and found.round > (newest_whole(home, home.ledger()) or 0):
        raise UsageError(
            f"{target} holds round {found.round}, which is later than any that {home.path} "
            "holds; choose another name"
        )
