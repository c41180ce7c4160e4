"""The process that a task runs in: it builds the task, and answers requests on its main thread."""

import atexit
import faulthandler
import gc
import mmap
import multiprocessing.util
import os
import pickle
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

import msgspec
from threadpoolctl import threadpool_limits

from dflc_node.aggregation.layout import raw, views
from dflc_node.aggregation.structure import Tensor
from dflc_node.tasks import catalogue
from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.hosted import LocalTask
from dflc_node.tasks.own import TaskError, arguments_of, failures_caught
from dflc_node.tasks.process import messages
from dflc_node.tasks.process.channel import file_of, receive, send, take_mapped
from dflc_node.tasks.process.keeper import die_with_parent
from dflc_node.wire.blobs import Blob


class Worker:
    def __init__(self, rank: int) -> None:
        self._rank = rank

    def serve(self, channel: socket.socket) -> None:
        """Answer requests until the other end closes."""
        os.register_at_fork(after_in_child=channel.close)  # or a fork would hide this one's death
        with suppress(ConnectionError):
            while True:
                message, files = receive(channel)
                with ExitStack() as opened:
                    try:
                        with failures_caught():
                            value, files = self._answer(pickle.loads(message), files, opened)
                        reply = messages.Reply(value)
                    except TaskError as error:
                        failure = messages.Failure(str(error), error.traceback, error.exit_status)
                        reply, files = messages.Reply(failure=failure), []
                    send(channel, msgspec.msgpack.encode(reply), files)

    def _answer(
        self, request: messages.Request, files: list[int], opened: ExitStack
    ) -> tuple[object, list[int]]:
        """The reply's value and its files, which stay in `opened` until it is sent."""
        match request:
            case messages.Build():
                return self._build(request), []
            case messages.Initial(name):
                array = self._task.initial(name)
                file = opened.enter_context(file_of(raw(array)))
                return Tensor(name, array.dtype.name, array.shape), [file]
            case messages.Join():
                self._join(request, *files)
            case messages.Serve():
                channel = socket.socket(fileno=files[0])
                channel.setblocking(True)
                threading.Thread(target=self.serve, args=[channel], daemon=True).start()
            case messages.Load(digest):
                self._hosted.load(Blob(take_mapped(files[0]), digest))
            case messages.Evaluate(round):
                return self._hosted.evaluate(round), []
            case messages.LoadDraft():
                self._hosted.load_draft()
            case messages.Loss(round):
                return self._hosted.loss(round), []
            case messages.Train(round, taints, brief):
                measured = self._hosted.train(round, taints, brief=brief)
                if not self._rank:  # so whatever leaves the site follows from a state on disk
                    self._task.save(self._kept)
                return measured, []
            case messages.Decide(body, digest):
                assert self._task.decide is not None
                return self._task.decide(body, digest, self._named(take_mapped(files[0]))), []
        return None, []

    def _build(self, request: messages.Build) -> messages.Built:
        sys.path[:], sys.argv = request.path, arguments_of(request.task)
        if request.start_logging:
            request.start_logging()
        self._site = replace(request.site, rank=self._rank)
        self._task = task = catalogue.build(request.task, self._site, maker=request.maker)
        told = task.decide is not None, task.public, task.adapter, task.remark
        return messages.Built(task.structure, task.device, *told)

    def _join(self, request: messages.Join, frozen: int, update: int, clock: int) -> None:
        self._task.join(request.structure, views(request.structure.frozen, take_mapped(frozen)))
        self._kept = request.kept
        self._task.restore(request.kept)
        buffer = take_mapped(update, mmap.ACCESS_WRITE)
        self._named = request.layout.named
        self._hosted = LocalTask(self._task, self._site, request.layout, buffer, TurnClock(clock))
        threadpool_limits(self._site.threads)  # of every library that is loaded by now
        gc.freeze()


def main() -> None:
    if len(sys.argv) != 4:  # Lightning starts its ranks by running the main module again
        sys.exit(
            "dflc: the task starts copies of its own process, which cannot work; set the local "
            "setting `processes` to the number of devices that it asks for"
        )
    _, address, rank, scratch = sys.argv
    die_with_parent()
    faulthandler.enable()  # a crash in C shows the line of Python that led to it
    _keep_sockets_in(scratch)
    with socket.socket(socket.AF_UNIX) as channel:
        if channel.connect_ex(f"\0{address}/{rank}") == 0:  # or else the node has gone already
            Worker(int(rank)).serve(channel)
    if any(not t.daemon for t in threading.enumerate() if t is not threading.main_thread()):
        atexit._run_exitfuncs()  # Python would first wait for those threads, perhaps for ever
        os._exit(0)


def _keep_sockets_in(scratch: str) -> None:
    """multiprocessing leaves its folder behind if it is killed, and the keeper removes this one."""
    tempfile.tempdir = scratch
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = None


if __name__ == "__main__":
    main()
