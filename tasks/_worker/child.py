"""The process in which solves run. Its one optional argument is a folder with the user's Python files."""

import faulthandler
import gc
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import psutil

from marginbench.tasks._common import memory
from marginbench.tasks._common.garbage import collecting_seldom
from marginbench.tasks._worker.answer import Instruments, News, Run
from marginbench.tasks._worker.compiling import Compiled, Compiling


def main() -> None:
    # Solvers print, so the pipes move to descriptors that only we use.
    commands, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115 - open until the process ends
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    if sys.platform != "linux":
        threading.Thread(target=_end_with, args=(psutil.Process(os.getppid()),), daemon=True).start()
    with suppress(EOFError):
        _serve(commands, replies)


def _serve(commands: BinaryIO, replies: BinaryIO) -> None:
    gc.disable()  # imports make many objects and little garbage
    # Imported only now: libraries may print as they load, and a user's file must not shadow one of them.
    from marginbench.tasks._common.jit import observe_compiling
    from marginbench.tasks._worker import host, shipped_code
    from marginbench.tasks._worker.conditions import release_memory
    from marginbench.tasks._worker.runner import Runner

    gc.freeze()
    gc.enable()
    pid = os.getpid()

    def send(message: Instruments | Compiling | Compiled | tuple[str, News]) -> None:
        if os.getpid() != pid:
            # The user's code forked, and the copy came back here. It must neither answer nor read the next command.
            os._exit(1)
        pickle.dump(message, replies)
        replies.flush()

    def announce(news: News) -> None:
        send((key, news))

    @contextmanager
    def outside_the_limits(is_new: bool) -> Iterator[None]:
        tell = send if os.getpid() == pid else id  # a fork of the user's may fit our estimators
        tell(Compiling(is_new=is_new))
        start, before = time.perf_counter(), (host.peak(), host.reset_peak())
        try:
            yield
        finally:
            if is_new:
                release_memory(only_recent=True)
            tell(Compiled(bytes=round(1e6 * host.leave_out(*before)), seconds=time.perf_counter() - start))

    observe_compiling(outside_the_limits)
    send(host.instruments())
    for folder in sys.argv[1:]:
        shipped_code.use(folder)
    del sys.argv[1:]  # a user's module may parse the command line when it is imported
    runner = Runner()
    while True:
        run: Run = pickle.load(commands)
        if run.data is not None:
            data = pickle.loads(run.data)
        if run.jobs is not None:
            jobs = pickle.loads(run.jobs)
        memory.set_limit(run.memory)
        job = jobs[run.index]
        key = job.key
        del run  # its bytes would count towards the solve's memory
        with collecting_seldom():  # for its imports. The runner sets the collector for each solve
            announce(runner.run(job, data, announce))


def _end_with(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(1)


if __name__ == "__main__":
    main()
