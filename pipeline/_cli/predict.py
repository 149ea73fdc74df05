"""``marginbench predict``: the classes that a folder's refitted model gives to new rows, as CSV."""

import argparse
import io
import os
import pickle
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from marginbench._outputs.csv_text import write_rows
from marginbench._store import model
from marginbench._store.contents import check_links, is_own
from marginbench._store.files import replacing
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.wording import counted, printable
from marginbench.tasks._data.doubts import DoubtError
from marginbench.tasks._data.file_layout import FileLayout
from marginbench.tasks._data.formats.table import unique_names
from marginbench.tasks._data.new_rows import KEYS, NewFile, read_new_rows
from marginbench.tasks._data.preparation import encoded
from marginbench.tasks._data.settings import VALUE_CHECKS, check_keys, find_files
from marginbench.tasks._worker.refitted import Refitted

# Rows that are predicted at a time, which bounds the memory of their kernel values and one-hot features.
_BATCH_ROWS = 5_000
# The values of these keys are taken as they are typed. YAML would refuse a separator such as "," or "|".
_TEXT_KEYS = ("format", "separator", "decimal", "encoding")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="marginbench predict",
        description=__doc__.partition(": ")[2],
        epilog="The model is a pickle, which can run any code, so use only a folder that you trust.",
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="that of a sweep with refit=true")
    parser.add_argument("file", metavar="FILE", help="a table, or a folder with a file named after each view")
    parser.add_argument("keys", nargs="*", default=[], metavar="KEY=VALUE", help=f"for this file: {', '.join(KEYS)}")
    parser.add_argument("--output", type=Path, metavar="FILE", help="by default, standard output")
    given = parser.parse_intermixed_args(arguments)
    keys, about = _checked_keys(given.keys), _description(given.folder)
    paths = find_files(given.file, Path())
    if given.output is not None:
        _check_output(given.output, paths, given.folder)
    with redirect_stdout(sys.stderr):  # what a user's classifier prints is no part of the CSV
        refitted = _load(given.folder)
        layout = FileLayout.from_description(about.get(model.LAYOUT), refitted.raw.names)
        try:
            new = read_new_rows(paths, refitted.raw, layout, keys)
        except InputError as error:
            raise InputError(f"{error}\n{_remedy(error, arguments)}") from None
        for remark in (*new.notes, *refitted.unseen(new.rows)):
            _say(remark)
        table = _predictions(refitted, new)
    if given.output is None:
        return _print(table)
    with replacing(given.output.resolve()) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_rows([table], file, bare_numbers=True)
    _say(f"wrote {counted(len(table), 'prediction')} to {given.output}")
    return 0


def _checked_keys(arguments: Sequence[str]) -> dict[str, Any]:
    if others := [argument for argument in arguments if "=" not in argument]:
        raise InputError(
            f"predict takes one FILE and then KEY=VALUE, not {others[0]!r}; for a file to write, use --output"
        )
    texts = dict(argument.split("=", 1) for argument in arguments)
    check_keys(texts, KEYS, "key")
    try:
        values = {key: text if key in _TEXT_KEYS else yaml.safe_load(text) for key, text in texts.items()}
    except yaml.YAMLError as error:
        raise InputError(f"a key's value is not YAML: {error}") from None
    return {key: VALUE_CHECKS[key](key, value) for key, value in values.items()}


def _remedy(error: InputError, arguments: Sequence[str]) -> str:
    """How to set the keys that the reader's messages name."""
    doubts = error.doubts if isinstance(error, DoubtError) else ()
    answers = [
        f"{key}={value if key in _TEXT_KEYS else yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}"
        for doubt in doubts
        for key, value in doubt.answer.items()
        if key in KEYS
    ]
    if answers:
        return f"With the likeliest answer, the command is: marginbench predict {shlex.join([*arguments, *answers])}"
    return f"To set a key for this file, add KEY=VALUE to the command. The keys are {', '.join(KEYS)}."


def _description(folder: Path) -> Mapping[str, Any]:
    """That of the folder's model, once its files have been checked against it."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    check_links(folder)
    if not (folder / model.PICKLE).is_file():
        if not (config := next(filter(Path.is_file, (folder / "config.resolved.yaml", folder / "config.yaml")), None)):
            raise InputError(f"{folder} has no model, and is not a sweep's folder; run a sweep with refit=true")
        raise InputError(f"{folder} has no model. To fit one: marginbench run {shlex.quote(str(config))} refit=true")
    if (about := model.description(folder)) is None:
        from marginbench._store.upkeep import convert_model_only  # slow to import, and seldom needed

        convert_model_only(folder)
        if (about := model.description(folder)) is None:
            reason = model.reason_not_to_use(folder)
            raise InputError(f"cannot use {folder / model.PICKLE}: {reason}. A run with refit=true makes a new one")
    return about


def _check_output(output: Path, inputs: Sequence[Path], folder: Path) -> None:
    if is_own(output, folder):
        raise InputError(f"--output {output} is among the sweep's own files; choose another name")
    if output.exists() and not output.is_file():
        raise InputError(f"--output {output} is not a regular file; name one, or leave --output out to print the rows")
    if output.exists() and any(map(output.samefile, inputs)):
        raise InputError(f"--output {output} is the input; choose another name")


def _load(folder: Path) -> Refitted:
    sys.path.insert(0, str(folder.absolute() / model.CODE))
    sys.dont_write_bytecode = True  # the folder is only read
    try:
        return pickle.loads((folder / model.PICKLE).read_bytes())
    except Exception as error:  # opening a pickle runs the user's code, which may need a library that is not here
        raise MarginbenchError(f"cannot open {folder / model.PICKLE}: {type(error).__name__}: {error}") from error


def _predictions(refitted: Refitted, new: NewFile) -> pd.DataFrame:
    try:
        table = pd.concat(_batches(refitted, new), ignore_index=True)
    except MarginbenchError:
        raise
    except Exception as error:  # a user's classifier may raise anything
        raise MarginbenchError(f"the model failed on these rows: {type(error).__name__}: {error}") from error
    names = unique_names([*table.columns, *new.ids])[table.shape[1] :]  # an id may be called predicted
    return pd.concat([pd.DataFrame(dict(zip(names, new.ids.values(), strict=True)), dtype=object), table], axis=1)


def _batches(refitted: Refitted, new: NewFile) -> Iterator[pd.DataFrame]:
    kind, prefix = ("probabilities", "probability") if hasattr(refitted, "predict_proba") else ("scores", "score")
    features, columns = new.rows.features, [f"{prefix}_{name}" for name in refitted.classes_]
    for start in range(0, features.shape[0], _BATCH_ROWS):
        examples = encoded(refitted.encoder, features[start : start + _BATCH_ROWS])
        batch = pd.DataFrame({"predicted": refitted.class_names[refitted.predictor(examples)]})
        try:
            yield batch.join(pd.DataFrame(refitted.by_class(kind, examples), columns=columns)) if columns else batch
        except InputError as error:  # a classifier needs only `predict`
            _say(f"there are no {kind}{f' from row {start + 1:,} on' if start else ''}: {error}")
            columns = []
            yield batch


def _print(table: pd.DataFrame) -> int:
    """Write it in UTF-8, as to a file, since the terminal's encoding may lack the letters of an id."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    try:
        write_rows([table], sys.stdout, bare_numbers=True)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would flush it again as it ends
        return 1
    return 0


def _say(message: str) -> None:
    print(f"marginbench: {printable(message)}", file=sys.stderr)
