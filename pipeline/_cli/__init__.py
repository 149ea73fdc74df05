"""The ``marginbench`` command. It imports only the subcommand that is asked for."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from marginbench import __version__
from marginbench.tasks._common.errors import InputError, MarginbenchError, unknown
from marginbench.tasks._common.garbage import collecting_seldom
from marginbench.tasks._common.secrets import redact
from marginbench.tasks._common.wording import printable

_COMMANDS = {
    "run": ("[SWEEP.yaml] [KEY=VALUE ...]", "run, resume or extend a sweep"),
    "plan": ("[SWEEP.yaml] [KEY=VALUE ...]", "count what would run; run nothing"),
    "status": ("FOLDER", "what is done, failed and left; time left"),
    "report": ("FOLDER", "remake the tables, report and MLflow runs"),
    "compare": ("FOLDER FOLDER", "what got slower, faster, better or worse"),
    "merge": ("FOLDER ... --into FOLDER", "one folder that answers for all their results"),
    "predict": ("FOLDER FILE", "the refitted model's classes for new rows, as CSV"),
    "rerun": ("FOLDER KEY", "one fold-solve in the foreground"),
    "ui": ("[FOLDER]", "MLflow's UI, on loopback"),
    "list": ("", "experiments, datasets, kernels, formulations"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"marginbench {__version__}" if command == "--version" else _usage())
        return 0
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show must not end a sweep
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), signal.default_int_handler)  # stop as Ctrl-C does
    try:
        if command not in _COMMANDS:
            raise unknown("command", command, _COMMANDS)
        atexit.register(gc.freeze)  # or Python spends half a second on the libraries' objects as it exits
        with collecting_seldom():
            return import_module(f"marginbench._cli.{command}").main(rest)
    except (MarginbenchError, OSError) as error:
        print(f"marginbench: error: {printable(redact(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 1


def _usage() -> str:
    lines = [f"  marginbench {f'{name} {usage}':<35}{about}" for name, (usage, about) in _COMMANDS.items()]
    return "\n".join(["usage:", *lines, "", "Add --help to a command for more."])
