"""The project's MLflow store, and its model registry as a mirror of the ledger."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import remove, staged, write_bytes
from ropewalk.contracts.project import Project
from ropewalk.contracts.site import read_site
from ropewalk.release.ledger import Ledger

if TYPE_CHECKING:
    from mlflow import MlflowClient

RELEASE_TAG = "ropewalk.release"
# Unless the user says otherwise, a server that is down costs seconds and not minutes.
_SETTINGS = {
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@contextmanager
def tolerating_mlflow() -> Iterator[None]:
    """MLflow only mirrors other records, so nothing that goes wrong in it may block a run or a rollback."""
    try:
        yield
    except Exception as error:
        logging.getLogger(__name__).warning("MLflow is not up to date, and will be retried: %s", error)


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL, make_url

    uri = URL.create("sqlite", database=str(path)).render_as_string()
    if make_url(uri).database != str(path):  # it would open some other file
        raise Refusal(f"SQLAlchemy cannot name {path}. Take the '?' out of the project's path.")
    return uri


def open_store(project: Project) -> tuple["MlflowClient", str]:
    """A client, and the experiment's id."""
    os.environ |= _SETTINGS | dict(os.environ) | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    from mlflow import MlflowClient

    site, artifacts = read_site(project), (project.work / "mlflow").as_uri()
    with project.lock("mlflow-store"):
        uri = site.mlflow or _local_store(project, artifacts)
        client = MlflowClient(uri, uri)
        if not (experiment := client.get_experiment_by_name(site.name)):
            return client, client.create_experiment(
                site.name, None if site.mlflow else f"{artifacts}/{site.name}"
            )
        if not site.mlflow and not experiment.artifact_location.startswith(f"{artifacts}/"):
            _relocate(project, experiment.artifact_location.rsplit("/", 3)[0])
    return client, experiment.experiment_id


def _local_store(project: Project, artifacts: str) -> str:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if not project.mlflow.exists():  # a kill during the first migration would ruin the file
        remove(project.mlflow_markers)
        with staged(project.mlflow) as draft:
            SqlAlchemyStore(_sqlite_uri(draft), artifacts).engine.dispose()
    return _sqlite_uri(project.mlflow)


def _relocate(project: Project, old_root: str) -> None:
    """MLflow stores absolute paths, and has no call to change them. A copy would write into its original."""
    columns = {
        "experiments": ["artifact_location"],
        "runs": ["artifact_uri"],
        "model_versions": ["source", "storage_location"],
    }
    with closing(sqlite3.connect(project.mlflow)) as connection, connection:
        for table, names in columns.items():
            for name in names:
                connection.execute(
                    f"UPDATE {table} SET {name} = replace({name}, ?, ?)", (old_root, project.root.as_uri())
                )


def is_mirrored(project: Project, name: str, state: object) -> bool:
    """Whether `note_mirrored` was last called with this state, for this store. It does not import MLflow."""
    marker, has_store = project.mlflow_markers / name, read_site(project).mlflow or project.mlflow.exists()
    return bool(has_store) and marker.exists() and marker.read_bytes() == _stamp(project, state)


def note_mirrored(project: Project, name: str, state: object) -> None:
    write_bytes(project.mlflow_markers / name, _stamp(project, state))


def _stamp(project: Project, state: object) -> bytes:
    site = read_site(project)
    return digest_of([site.mlflow or project.root.as_uri(), site.name, state]).encode()


def mirror(seen: Ledger, *, wait: bool = True) -> None:
    """One version for each release, and the alias `live`, as the ledger is once it is this caller's turn."""
    project = seen.project
    with suppress(Refusal):  # faulty settings are reported below, and must not block a rollback
        if not seen.entries or is_mirrored(project, "ledger", seen.head):
            return
    with tolerating_mlflow(), suppress(Timeout), project.lock("registry").acquire(timeout=-1 if wait else 0):
        ledger, (client, experiment), site = Ledger(project), open_store(project), read_site(project)
        if not client.search_registered_models(f"name = '{site.name}'"):
            client.create_registered_model(site.name)
        versions = {
            each.tags.get(RELEASE_TAG): each.version
            for each in client.search_model_versions(f"name = '{site.name}'")
        }
        for digest, registration in ledger.releases.items():
            if digest in versions or not (folder := project.releases / digest).exists():
                continue
            runs = client.search_runs([experiment], f"tags.`{RELEASE_TAG}` = '{digest}'")
            run, source = runs[0] if runs else None, folder.as_uri()
            if site.mlflow:  # a server takes no path of ours for a source, so it gets a copy
                run = run or client.create_run(experiment, tags={RELEASE_TAG: digest}, run_name=digest[:12])
                client.log_artifacts(run.info.run_id, str(folder), digest)
                client.set_terminated(run.info.run_id)
                source = f"{run.info.artifact_uri}/{digest}"
            tags = {RELEASE_TAG: digest} | {f"ropewalk.{key}": value for key, value in registration}
            versions[digest] = client.create_model_version(
                site.name, source, run.info.run_id if run else None, tags
            ).version
        client.set_registered_model_alias(site.name, "live", versions[ledger.live])
        note_mirrored(project, "ledger", ledger.head)
