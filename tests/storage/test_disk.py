import errno
import gc
import os
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from dflc_node.aggregation.layout import Weights
from dflc_node.consensus.step import Checkpoint, JournalEntry, Retire
from dflc_node.errors import DflcError
from dflc_node.storage import disk
from dflc_node.storage.disk import Disk
from dflc_node.storage.files import disk_errors
from dflc_node.storage.records import RecordReader, RecordWriter, Tail, preamble
from dflc_node.wire.blobs import STRIPE
from dflc_node.wire.messages import Aux, BulkMessage, Certificate, Proposal


@pytest.fixture
def cluster(founded, tmp_path):
    made = founded(Weights({"w": np.ones(4)}, {}))
    disk.initialise(tmp_path, made.model)
    made.open = lambda keep_every=0: Disk(tmp_path, made.genesis, keep_every)
    return made


def finish_round(store, parent):
    model = store.blobs.make([b"model %d" % parent.round])
    state = replace(parent, round=parent.round + 1, parent=parent.digest, model=model.digest)
    return state, [Checkpoint([state], {model.digest: model}), Retire(state.round)]


def proposal(cluster, store):
    body = store.blobs.make([bytes(STRIPE + 1)])
    return BulkMessage(
        Proposal(cluster.signers[0].header(1, bytes(32), len(body), body.digest)), body
    )


def test_every_truncation_and_every_changed_byte_is_told_apart(tmp_path):
    path, start = tmp_path / "file", len(preamble("test"))
    path.write_bytes(preamble("test"))
    writer = RecordWriter(path, start)
    offsets = [writer.append(body) for body in (b"first", b"second")]
    writer.close()
    whole = path.read_bytes()

    def read(data):
        path.write_bytes(data)
        reader = RecordReader(path, "test")
        return [body for _, body in reader.scan()], reader.tail

    for place in range(offsets[1] + 1, len(whole)):
        assert read(whole[:place]) == ([b"first"], Tail.UNFINISHED)
    for place in range(start, len(whole)):
        expected = ([], Tail.DAMAGED) if place < offsets[1] else ([b"first"], Tail.TORN)
        assert read(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]) == expected
    assert read(whole + bytes(100)) == ([b"first", b"second"], Tail.TORN)


def test_a_restart_finds_what_was_committed_and_goes_on_after_a_torn_tail(cluster, tmp_path):
    store = cluster.open()
    bulk = proposal(cluster, store)
    store.commit([JournalEntry(1, bulk), JournalEntry(1, Aux(1, 0, 0, 1))])
    store.close()
    with next(tmp_path.glob("journal/*.wal")).open("ab") as segment:
        segment.write(b"half a record")
    store = cluster.open()
    store.commit([JournalEntry(1, Aux(1, 1, 0, 1))])
    store.close()
    stored = cluster.open().stored
    (head, body), *votes = stored.journal[1]
    assert (head, body.data, stored.damaged) == (bulk.head, bulk.body.data, False)
    assert votes == [Aux(1, 0, 0, 1), Aux(1, 1, 0, 1)]


def test_content_is_synced_before_what_refers_to_it(cluster, monkeypatch):
    store, synced, fsync = cluster.open(), [], os.fsync
    _, items = finish_round(store, cluster.genesis.state)
    items += [JournalEntry(1, proposal(cluster, store))]

    def record(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    store.commit(items)
    home = store.blobs.folder.parent
    first, second, _ = sorted(home.glob("journal/*.wal"))
    (model,), payload = (
        map(store.blobs.path, items[0].blobs),
        store.blobs.path(items[2].item.body.digest),
    )

    def place(path):
        return synced.index(Path(path).stat().st_ino)

    # A folder is synced beside its files, so only the order of the groups is fixed.
    blobs = [i for i, inode in enumerate(synced) if inode == (home / "blobs").stat().st_ino]
    assert max(place(model), place(payload), *blobs) < place(first) < place(home / "ledger")
    assert max(place(second), place(home / "journal")) < place(home / "ledger")
    assert len(blobs) == 2


def test_a_segment_whose_making_was_cut_short_is_made_again(cluster, tmp_path):
    store = cluster.open()
    store.commit(finish_round(store, cluster.genesis.state)[1])
    store.close()
    max(tmp_path.glob("journal/*.wal")).write_bytes(b"\0\0")
    assert not cluster.open().stored.damaged


def test_pruning_keeps_the_disk_flat_and_every_kth_model(cluster, tmp_path):
    store, state = cluster.open(keep_every=4), cluster.genesis.state
    for _ in range(10):
        state, items = finish_round(store, state)
        store.commit([*items, Certificate(state.round, state.digest, ())])
        store.prune()
    assert {path.name for path in tmp_path.glob("blobs/*")} == {
        state.model.hex(),
        cluster.model.digest.hex(),
    }
    assert len(list(tmp_path.glob("journal/*"))) == 3
    kept = {path.name: path.read_bytes() for path in tmp_path.glob("models/*")}
    assert kept == {"4": b"model 3", "8": b"model 7"}
    assert [s.round for s in store.ledger.states(0, 10)] == list(range(11))


def test_the_certified_checkpoint_stays_until_a_newer_one_is_certified(cluster):
    store, state = cluster.open(), cluster.genesis.state
    for certified in (True, False):
        state, items = finish_round(store, state)
        store.commit(items + [Certificate(state.round, state.digest, ())] * certified)
        store.prune()
    store.close()
    store = cluster.open()
    assert [bool(store.snapshot(round)) for round in range(3)] == [False, True, True]


def test_a_blob_that_is_never_kept_leaves_no_file(cluster, tmp_path):
    store = cluster.open()
    blob, writer = store.blobs.make([bytes(2 * STRIPE)]), store.blobs.writer()
    writer.write(bytes(2 * STRIPE))
    assert len(list(tmp_path.glob("blobs/draft*"))) == 2
    del blob, writer
    gc.collect()
    assert not list(tmp_path.glob("blobs/draft*"))


@pytest.mark.parametrize("lost", ["journal/*1.wal", "blobs/{payload}"])
def test_a_lost_file_makes_the_node_an_observer_across_restarts(cluster, tmp_path, lost):
    store = cluster.open()
    bulk = proposal(cluster, store)
    store.commit([JournalEntry(1, bulk)])
    store.close()
    next(tmp_path.glob(lost.format(payload=bulk.body.digest.hex()))).unlink()
    for _ in range(2):
        assert cluster.open().stored.damaged


@pytest.mark.parametrize("name", ["ledger", "journal/000000000001.wal"])
def test_an_unknown_version_is_refused_by_name_and_left_alone(cluster, tmp_path, name):
    future = (tmp_path / name).read_bytes().replace(b" 2\n", b" 7\n")
    (tmp_path / name).write_bytes(future)
    with pytest.raises(DflcError, match=f"{name} has format version 7"):
        cluster.open()
    assert (tmp_path / name).read_bytes() == future


def test_reading_beyond_the_height_beside_an_append_never_fails(cluster, monkeypatch):
    """The append falls just after the reader has looked at the file."""
    store = cluster.open()
    state, items = finish_round(store, cluster.genesis.state)
    store.commit(items)

    def opened_then_appended(*arguments):
        reader = RecordReader(*arguments)
        monkeypatch.undo()
        store.commit(finish_round(store, state)[1])
        return reader

    monkeypatch.setattr("dflc_node.storage.ledger.RecordReader", opened_then_appended)
    assert list(store.ledger.states(1, 100)) == [state]
    assert store.ledger.height == 2


def test_a_home_that_lacks_a_blob_loses_no_other_until_a_later_round_is_final(cluster, tmp_path):
    store = cluster.open()
    state, items = finish_round(store, cluster.genesis.state)
    state = replace(state, history=b"h" * 32)
    store.commit([Checkpoint([state], items[0].blobs), Certificate(1, state.digest, ())])
    store.close()
    (tmp_path / "blobs" / ("f" * 64)).touch()
    before, store = set(tmp_path.glob("blobs/*")), cluster.open()
    store.prune()
    assert "is missing" in store.lack
    assert set(tmp_path.glob("blobs/*")) == before
    state, items = finish_round(store, replace(state, history=None))
    store.commit([*items, Certificate(2, state.digest, ())])
    store.prune()
    assert {path.name for path in tmp_path.glob("blobs/*")} == {
        state.model.hex(),
        cluster.model.digest.hex(),
    }


def test_running_out_of_descriptors_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(DflcError, match="ulimit -n"), disk_errors(tmp_path):
        raise OSError(errno.EMFILE, "Too many open files")
