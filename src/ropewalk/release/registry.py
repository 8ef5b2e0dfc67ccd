"""The project's MLflow store, and its model registry as a mirror of the ledger."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import remove, staged, write_bytes
from ropewalk.contracts.project import Project
from ropewalk.release.ledger import Ledger

if TYPE_CHECKING:
    from mlflow import MlflowClient

RELEASE_TAG = "ropewalk.release"
_EXPERIMENT = "ropewalk"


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
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    from mlflow import MlflowClient
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    artifacts = (project.work / "mlflow").as_uri()
    with project.lock("mlflow-store"):
        if not project.mlflow.exists():  # a kill during the first migration would ruin the file
            remove(project.mlflow_markers)
            with staged(project.mlflow) as draft:
                store = SqlAlchemyStore(_sqlite_uri(draft), artifacts)
                store.create_experiment(_EXPERIMENT)
                store.engine.dispose()
    uri = _sqlite_uri(project.mlflow)
    client = MlflowClient(uri, uri)
    experiment = client.get_experiment_by_name(_EXPERIMENT)
    if not experiment:
        return client, client.create_experiment(_EXPERIMENT, f"{artifacts}/{_EXPERIMENT}")
    if not experiment.artifact_location.startswith(f"{artifacts}/"):
        _relocate(project.mlflow, experiment.artifact_location.rpartition("/")[0], artifacts)
    return client, experiment.experiment_id


def _relocate(database: Path, old: str, new: str) -> None:
    """MLflow stores absolute paths and has no call to change them.

    A copied project would write to the first.
    """
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE experiments SET artifact_location = replace(artifact_location, ?, ?)", (old, new)
        )
        connection.execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", (old, new))


def _state(ledger: Ledger) -> bytes:
    return str(ledger.head).encode()


def is_current(ledger: Ledger) -> bool:
    """Answers without importing MLflow, which takes a second or more."""
    marker = ledger.project.mlflow_markers / "ledger"
    mirrored = ledger.project.mlflow.exists() and marker.exists() and marker.read_bytes() == _state(ledger)
    return not ledger.entries or mirrored


def mirror(ledger: Ledger) -> None:
    """One version for each release, and the alias `live`. The caller holds the ledger's lock."""
    if is_current(ledger):
        return
    project = ledger.project
    client, experiment = open_store(project)
    name = _EXPERIMENT
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    versions = {
        each.tags.get(RELEASE_TAG): each.version for each in client.search_model_versions(f"name = '{name}'")
    }
    for digest, registration in ledger.releases.items():
        if digest not in versions:
            runs = client.search_runs([experiment], f"tags.`{RELEASE_TAG}` = '{digest}'")
            tags = {RELEASE_TAG: digest} | {f"ropewalk.{key}": value for key, value in registration}
            source = (project.releases / digest).as_uri()
            run_id = runs[0].info.run_id if runs else None
            versions[digest] = client.create_model_version(name, source, run_id, tags).version
    client.set_registered_model_alias(name, "live", versions[ledger.live])
    write_bytes(project.mlflow_markers / "ledger", _state(ledger))
