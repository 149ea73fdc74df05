"""The files of a sweep's folder, as artifacts of its run. Only those that changed are sent."""

import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from marginbench._config.secrets import redact
from marginbench._outputs.mlflow import database
from marginbench._outputs.mlflow.observer import PublishingObserver
from marginbench._outputs.mlflow.store import Store
from marginbench._store.files import is_inside
from marginbench._store.outputs import current_copy, is_copy

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

# These quote the config, so passwords are removed from them before they are uploaded.
_WITH_CONFIG = ("report.html", "config.yaml")
_OWNED = (*_WITH_CONFIG, "results.csv", "summary.csv", "exponents.csv", "other_exponents.csv", "figures", "tables")
# MLflow lists no checksums, so this tag has a digest of each file that is known to have arrived whole.
_DIGESTS_TAG = "marginbench.files"
_DIGEST_LENGTH = 12
_MOST_DIGESTS = 380  # to fit in a tag of 5,000 characters. Of more files, the smallest are sent every time


def publish_files(store: Store, run_id: str, folder: Path, observer: PublishingObserver) -> Iterator[str]:
    """Make the run's artifacts match the folder's files, smallest first, and give each name once it is sent."""
    run = store.client.get_run(run_id)
    repository = database.artifact_repository(run.info.artifact_uri, store.client.tracking_uri)
    with tempfile.TemporaryDirectory() as scratch:
        files = _files(folder, Path(scratch))
        digests = {name: _digest(name, path) for name, path in files.items()}
        present = _listed(repository, store)
        for name in present - files.keys():
            repository.delete_artifacts(name)
            store.alive()
        vouched = set(run.data.tags.get(_DIGESTS_TAG, "").split())
        arrived = {name for name in present & files.keys() if digests[name] in vouched}

        def vouch_for(names: Collection[str]) -> None:
            listed = [digests[name] for name in files if name in names]
            store.tag(run_id, {_DIGESTS_TAG: " ".join(listed[-_MOST_DIGESTS:])})

        # Before a file is overwritten, so that an upload that is cut short is never taken for the earlier file.
        if vouched != {digests[name] for name in arrived}:
            vouch_for(arrived)
        for name in [name for name in files if name not in arrived]:
            with observer.uploading(name, files[name].stat().st_size):
                repository.log_artifact(str(files[name]), name.rpartition("/")[0] or None)
            arrived.add(name)
            vouch_for(arrived)
            yield name


def _files(folder: Path, scratch: Path) -> dict[str, Path]:
    """The files to publish by their artifact paths, smallest first. Any that must be copied go to ``scratch``."""
    roots = [folder / name for name in _OWNED]
    paths = [path for root in roots for path in (root, *root.rglob("[!.]*")) if path.is_file() and not is_copy(path)]
    names = [path.relative_to(folder).as_posix() for path in paths if is_inside(current_copy(path), folder)]
    files = {name: _file_to_send(name, folder, scratch) for name in names}
    return dict(sorted(files.items(), key=lambda item: item[1].stat().st_size))


def _file_to_send(name: str, folder: Path, scratch: Path) -> Path:
    """A file with the artifact's latest content and its own name, since MLflow names an artifact after its file."""
    current, copy = current_copy(folder / name), scratch / name
    if name in _WITH_CONFIG:
        copy.write_text(redact(current.read_text(encoding="utf-8")), encoding="utf-8")
        return copy
    if is_copy(current):
        copy.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(current, copy)
    return current


def _digest(name: str, path: Path) -> str:
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(f"{content} {name!a}".encode()).hexdigest()[:_DIGEST_LENGTH]


def _listed(repository: "ArtifactRepository", store: Store) -> set[str]:
    """The run's files, without those that a user added under other names."""
    entries, files = [entry for entry in repository.list_artifacts() if entry.path in _OWNED], set()
    while entries:
        entry = entries.pop()
        if entry.is_dir:
            entries += repository.list_artifacts(entry.path)
            store.alive()
        else:
            files.add(entry.path)
    return files
