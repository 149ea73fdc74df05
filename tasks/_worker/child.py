"""The process in which solves run. ``supervisor.py`` describes the messages."""

import faulthandler
import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any, BinaryIO

import psutil


def main() -> None:
    # Solvers print, so the pipes move to descriptors that only we use.
    commands, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115 - open until the process ends
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    if sys.platform != "linux":
        threading.Thread(target=_end_with, args=(psutil.Process(os.getppid()),), daemon=True).start()
    with suppress(EOFError):
        _serve(commands, answers)


def _serve(commands: BinaryIO, answers: BinaryIO) -> None:
    from marginbench.tasks._common import memory
    from marginbench.tasks._worker.runner import Runner

    def send(kind: str, content: object) -> None:
        pickle.dump((kind, content), answers)
        answers.flush()

    runner = Runner(clock=lambda phase: send("clock", phase))
    loaded: dict[str, Any] = {}
    while True:
        command, argument = pickle.load(commands)
        if command == "run":
            index, limit = argument
            memory.set_limit(limit)
            send("done", runner.record(loaded["jobs"][index], loaded["data"]))
        elif command == "code":
            sys.path.insert(0, argument.decode())
        else:
            loaded[command] = pickle.loads(argument)


def _end_with(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(1)


if __name__ == "__main__":
    main()
