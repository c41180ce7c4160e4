"""What an outsider can be shown and can check: a ledger, and a model with its certificate."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from dflc_node.aggregation.layout import Array, dtype_named, raw, views
from dflc_node.aggregation.structure import Tensor
from dflc_node.errors import DamageError, DflcError, UsageError, check_format
from dflc_node.home.home import Home
from dflc_node.ledger.certificates import RECENT, certifies, is_chain
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import disk, files
from dflc_node.storage.blobs import read_blob
from dflc_node.storage.ledger import Ledger
from dflc_node.storage.records import Tail
from dflc_node.wire.blobs import Blob, digest_of
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Certificate

FORMAT = 1
_KEY = "dflc"


class Certified(NamedTuple):
    states: list[State]  # from the model's round to the certificate's
    certificate: Certificate | None  # None for the initial model, which the genesis names
    model: Blob


class _Metadata(msgspec.Struct, forbid_unknown_fields=True):
    """The value of the key "dflc" in an exported file."""

    format: int
    genesis: str
    task: str
    options: dict[str, Any]  # the `task.*` settings
    round: int
    model: str
    proof: str  # base64 of the msgpack of (states, certificate)


def final_model(home: Home, round: int | None = None) -> Certified:
    """The model of a final round, by default the last, checked against its certificate."""
    ledger = home.ledger()
    while True:  # a running node may prune a model just after its round was read
        wanted = ledger.final if round is None else round
        if wanted > ledger.final:
            raise UsageError(f"round {wanted} is not final; the last that is, is {ledger.final}")
        states, certificate = _proof(ledger, wanted)
        _check_proof(home.genesis, states, certificate, ledger.path)
        try:
            return Certified(states, certificate, disk.read_model(home.path, states[0]))
        except DamageError:
            if wanted < ledger.final and not (home.path / disk.MODELS / str(wanted)).exists():
                raise UsageError(
                    f"the model of round {wanted} was not kept; set `keep_every` to keep old ones"
                ) from None
            ledger.refresh()
            if round is not None or ledger.final == wanted:
                raise


def frozen_tensors(home: Home) -> dict[str, Array]:
    return views(home.genesis.start.frozen, base.data) if (base := home.base()) else {}


def export(home: Home, target: Path, round: int | None = None) -> State:
    states, certificate, model = final_model(home, round)
    if target.exists() and not _is_export(target):
        raise UsageError(f"{target} exists and is not a dflc export; choose another name")
    parameters, buffers = home.genesis.layout.named(model.data)
    arrays = {**parameters, **buffers, **frozen_tensors(home)}
    arrays |= {name: arrays[first] for name, first in home.genesis.start.tied.items()}
    draft = target.with_name(f".{target.name}.draft")
    try:
        draft.touch()
        mode = draft.stat().st_mode
        save_file(arrays, draft, {_KEY: _describe(home.genesis, states, certificate)})
        draft.chmod(mode)
        files.sync(draft)
        draft.replace(target)
    except (OSError, SafetensorError) as error:
        draft.unlink(missing_ok=True)
        raise DflcError(f"cannot write {target}: {getattr(error, 'strerror', error)}") from error
    return states[0]


def verify_export(path: Path, genesis: Genesis) -> tuple[State, Certificate | None]:
    start = genesis.start
    trained = (*start.parameters, *start.buffers)
    for tensor in (*trained, *start.frozen):
        dtype_named(tensor.dtype)  # or safetensors would not know bfloat16
    try:
        with safe_open(path, "numpy") as file:
            states, certificate = _read_proof(path, genesis, file.metadata() or {})
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, TypeError) as error:
        raise DamageError(f"{path} is not a readable safetensors file ({error})") from error
    copies = {name: arrays.pop(name) for name in start.tied.keys() & arrays.keys()}
    found = {Tensor(name, array.dtype.name, array.shape) for name, array in arrays.items()}
    if found != {*trained, *start.frozen} or len(copies) != len(start.tied):
        raise DamageError(f"{path} does not hold the tensors that the genesis names")
    model, base = (digest_of(raw(arrays[t.name]) for t in part) for part in (trained, start.frozen))
    untied = any(_content(copy) != _content(arrays[start.tied[n]]) for n, copy in copies.items())
    if model != states[0].model or (start.frozen and base.hex() != start.base) or untied:
        raise DamageError(f"the weights in {path} are not those that were certified")
    return states[0], certificate


def _content(array: Array) -> object:
    return array.dtype, array.shape, digest_of([raw(array)])


def verify_home(home: Home, genesis: Genesis) -> tuple[State, Certificate | None]:
    """Check every state and certificate in the ledger, and every model and payload that is kept."""
    if genesis.digest != home.genesis.digest:
        raise DamageError(f"{home.path} belongs to another cluster than that genesis")
    ledger = home.ledger()
    if ledger.tail in (Tail.TORN, Tail.DAMAGED):
        raise DamageError(f"{ledger.path} has {ledger.tail.value}, after round {ledger.height}")
    with ThreadPoolExecutor(os.cpu_count()) as threads:  # checking signatures releases the GIL
        claims = _walk(home, ledger)
        while batch := list(islice(claims, 4096)):
            parts = [batch[start : start + 128] for start in range(0, len(batch), 128)]
            list(threads.map(partial(_check_signatures, genesis, ledger), parts))
    verified = ledger.state(ledger.final), ledger.certificate
    _check_blobs(home, ledger)
    return verified


def _walk(home: Home, ledger: Ledger) -> Iterator[Certificate]:
    """Check the chain and the kept models. Yield each certificate, for its signatures."""
    recent = [home.genesis.state]
    kept = {path.name: path for path in (home.path / disk.MODELS).glob("*")}
    for entry in ledger.entries():
        if isinstance(entry, Certificate):
            if (entry.round, entry.state) not in ((state.round, state.digest) for state in recent):
                raise DamageError(f"{ledger.path}: round {entry.round} is not what was certified")
            yield entry
        elif is_chain((recent[-1], entry)):
            recent = [*recent[1 - RECENT :], entry]
            if path := kept.get(str(entry.round)):
                read_blob(path, entry.model)
        else:
            raise DamageError(f"{ledger.path}: round {entry.round} does not follow from the last")


def _check_signatures(genesis: Genesis, ledger: Ledger, certificates: list[Certificate]) -> None:
    for certificate in certificates:
        if not genesis.roster.valid_certificate(certificate):
            raise DamageError(
                f"{ledger.path}: round {certificate.round} lacks the valid signatures of "
                f"{genesis.quorums.one_honest} different members"
            )


def _check_blobs(home: Home, ledger: Ledger) -> None:
    folder, final = home.path / disk.BLOBS, ledger.final
    needed = {digest for state in ledger.states(final, ledger.height) for digest in state.needs}
    present = {bytes.fromhex(path.name) for path in folder.glob("[0-9a-f]" * 64)}
    disk.read_model(home.path, home.genesis.state)
    home.base()
    for digest in needed | present:
        try:
            read_blob(folder / digest.hex(), digest)
        except DamageError:
            ledger.refresh()  # a running node may have moved on, and pruned it
            if (folder / digest.hex()).exists() or (digest in needed and ledger.final == final):
                raise


def _proof(ledger: Ledger, round: int) -> tuple[list[State], Certificate | None]:
    """A round without a certificate of its own is final through a later one."""
    certificate = ledger.certificate if round else None
    if certificate and round < certificate.round:
        certificates = (entry for entry in ledger.entries() if isinstance(entry, Certificate))
        certificate = next(found for found in certificates if found.round >= round)
    return list(ledger.states(round, certificate.round if certificate else 0)), certificate


def _check_proof(
    genesis: Genesis, states: list[State], certificate: Certificate | None, source: Path
) -> None:
    if certificate is None:
        proved = states == [genesis.state]
    else:
        proved = bool(states) and certifies(genesis.roster, certificate, states[-1])
    if not proved or not is_chain(states):
        raise DamageError(
            f"the certificate in {source} does not hold: it needs the valid signatures of "
            f"{genesis.quorums.one_honest} different members on the model's state"
        )


def _describe(genesis: Genesis, states: list[State], certificate: Certificate | None) -> str:
    proof = b64encode(encode((states, certificate))).decode()
    metadata = _Metadata(
        FORMAT,
        genesis.digest.hex(),
        genesis.start.task,
        genesis.settings.task,
        states[0].round,
        states[0].model.hex(),
        proof,
    )
    return msgspec.json.encode(metadata).decode()


def _read_proof(
    path: Path, genesis: Genesis, metadata: dict[str, str]
) -> tuple[list[State], Certificate | None]:
    try:
        check_format(path, msgspec.json.decode(metadata[_KEY], type=dict)["format"], FORMAT)
        found = msgspec.json.decode(metadata[_KEY], type=_Metadata)
        states, certificate = msgspec.msgpack.decode(
            b64decode(found.proof), type=tuple[list[State], Certificate | None]
        )
    except (KeyError, ValueError) as error:
        raise DamageError(f"{path} carries no readable certificate; use `dflc export`") from error
    if found.genesis != genesis.digest.hex():
        raise DamageError(f"{path} comes from another cluster than that genesis")
    _check_proof(genesis, states, certificate, path)
    if metadata != {_KEY: _describe(genesis, states, certificate)}:
        raise DamageError(f"the metadata of {path} was changed")
    return states, certificate


def _is_export(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return _KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return path.is_file() and path.stat().st_size == 0
