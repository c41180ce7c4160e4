"""A script that takes its process for its own, and that ends it in the ways that `site.*` names."""

import argparse
import atexit
import ctypes
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import threading
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from dflc_node import TorchTask


def make(site):
    argparse.ArgumentParser().parse_args()
    database, notes = sqlite3.connect(":memory:"), Path(site.options["notes"])
    model = torch.nn.Linear(2, 1)
    os.chdir("/")
    torch.set_default_device("meta")
    threading.Thread(target=threading.Event().wait).start()
    atexit.register((notes / "exited").touch)

    def train(model, turn):
        argparse.ArgumentParser().parse_args()
        database.execute("select 1")
        signal.signal(signal.SIGALRM, print)
        assert torch.ones(1).is_meta and Path.cwd() == Path("/")
        if turn.round == site.options.get("segfault"):
            ctypes.string_at(0)
        if turn.round == site.options.get("exit"):
            os._exit(7)
        if turn.round == site.options.get("stick"):
            stick(notes / "stuck")
        model.weight.data += 1

    return TorchTask(model, train)


def stick(note):
    """Start every kind of process, and then wait in C with the GIL held, deaf to SIGTERM."""
    torch.set_default_device("cpu")
    batches = iter(DataLoader(torch.ones(9, 1), num_workers=2))
    next(batches)
    lock = multiprocessing.get_context("spawn").Lock()
    subprocess.run(["sh", "-c", "trap '' TERM; sleep 600 &"], start_new_session=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note.write_text(f"/dev/shm/sem.{lock._semlock.name[1:]}\n")
    while True:
        ctypes.PyDLL(None).sleep(600)
