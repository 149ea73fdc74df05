"""The process in which solves run. Its one optional argument is a folder with the user's Python files."""

import faulthandler
import os
import pickle
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import psutil

from marginbench.tasks._common import memory
from marginbench.tasks._worker.answer import Instruments
from marginbench.tasks._worker.messages import Finished, Load, Phase, Progress, Provisional, Run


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
    # Imported only now: libraries may print as they load, and a user's file must not shadow one of them.
    from marginbench.tasks._worker import shipped_code
    from marginbench.tasks._worker.host import instruments
    from marginbench.tasks._worker.runner import Runner

    pid = os.getpid()

    def send(message: Instruments | Progress) -> None:
        if os.getpid() != pid:
            # The user's code forked, and the copy came back here. It must neither answer nor read the next command.
            os._exit(1)
        pickle.dump(message, replies)
        replies.flush()

    def report(run: Run, key: str, news: Phase | Provisional | Finished) -> None:
        send(Progress(number=run.number, key=key, news=news))

    send(instruments())
    for folder in sys.argv[1:]:
        shipped_code.use(folder)
    del sys.argv[1:]  # a user's module may parse the command line when it is imported
    runner = Runner()
    while True:
        match pickle.load(commands):
            case Load(data=new_data, jobs=new_jobs):
                if new_data is not None:
                    data = pickle.loads(new_data)
                if new_jobs is not None:
                    jobs = pickle.loads(new_jobs)
                del new_data, new_jobs  # the bytes would count towards the next solve's memory
            case Run() as run:
                memory.set_limit(run.memory)
                job = jobs[run.index]
                announce = partial(report, run, job.key)
                announce(runner.run(job, data, announce))


def _end_with(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(1)


if __name__ == "__main__":
    main()
