"""Replacing a damaged ledger by one with all its readable rows, and telling the user what was lost."""

import shutil
from contextlib import closing
from pathlib import Path

from marginbench._store.files import copy_durably, numbered_folder, scratch_folder
from marginbench._store.integrity import refuse_newer
from marginbench._store.pages import MAGIC, PageReader, read_header, user_version
from marginbench._store.salvage import Salvaged, salvage
from marginbench._store.schema import FILE, SCHEMA, journal_of, new_ledger
from marginbench.tasks._common.errors import InputError

# The copy is not named as a ledger, so that no command takes its folder for a sweep's and repairs it.
_COPY = f"{FILE}.damaged"
_TABLE = "results.csv"  # which may hold the only trace of a lost result, and is about to be written again


def repair(path: Path, cause: str) -> str:
    """Repair a ledger that no connection of this process has open. The caller must hold the folder's lock.

    The last step is a rename, so a kill or a full disk leaves the damaged file in its place.

    Returns:
        What to tell the user. It is also kept beside the copy of the damaged file.
    """
    header = read_header(path)
    refuse_newer(user_version(header), path)
    with scratch_folder(path.with_name(".repair")) as scratch:
        with closing(PageReader(path, scratch / "pages")) as pages, new_ledger(scratch / FILE) as db:
            salvaged = salvage(pages, db)
            _refuse_other_file(path, header, pages, salvaged)
        (scratch / "pages").unlink()
        account = _account(salvaged)
        with numbered_folder(path.with_name("damaged")) as (draft, kept):
            for source, name in (
                (path, _COPY),
                (journal_of(path), f"{_COPY}-journal"),
                (path.with_name(_TABLE), _TABLE),
            ):
                if source.is_file():
                    copy_durably(source, draft / name)
            (draft / "repair.txt").write_text(f"The ledger was damaged: {cause}.\n{account}\n", encoding="utf-8")
        shutil.copymode(path, scratch / FILE)
        journal_of(path).unlink(missing_ok=True)
        (scratch / FILE).replace(path)
    return f"{path} was damaged: {cause}. It is now repaired, and the original is kept as {kept / _COPY}.\n{account}"


def _refuse_other_file(path: Path, header: bytes, pages: PageReader, salvaged: Salvaged) -> None:
    """Refuse a file that shows no sign of having been a ledger. One that is cut short or zeroed may have been."""
    if salvaged.saved or salvaged.same_id or pages.listed.keys() >= SCHEMA.keys():
        return
    if (pages.listed and not user_version(header)) or (any(header) and not MAGIC.startswith(header[: len(MAGIC)])):
        raise InputError(
            f"nothing in {path} can be read as a ledger, so it was left unchanged; "
            "move it away to run the sweep afresh, or choose another output"
        )


def _account(salvaged: Salvaged) -> str:
    lines = [f"Results saved: {salvaged.saved:,}. Results lost: {salvaged.lost:,}."]
    if not salvaged.exact:
        known = f"at least {salvaged.lost:,}" if salvaged.lost else "unknown"
        lines = [f"Results saved: {salvaged.saved:,}. Results lost: {known}; the full list of them is damaged too."]
        if salvaged.failures:
            lines.append(f"Saved failures that a lost result may have replaced: {salvaged.failures:,}.")
    if salvaged.unanswered:
        lines.append(f"Planned fold-solves that now have no result: {salvaged.unanswered:,}.")
    if not salvaged.whole_plan:
        lines.append(
            "Part of the record of what was planned is lost, so the tables may lack saved results until each sweep "
            "that wrote to this folder is run again."
        )
    if not salvaged.same_id:
        lines.append("The sweep's id is lost, so MLflow will show it as a new sweep, beside its earlier runs.")
    return "\n".join([*lines, "`marginbench run` solves only what is missing."])
