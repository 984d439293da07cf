"""Find and open the MLflow store: the project's own, or a team's server."""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from .. import paths
from ..background import in_background
from ..errors import UserError, first_line
from .views import experiment_tags

T = TypeVar("T")

PATIENCE_SECONDS = 10  # with a server that does not answer
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


class Store(NamedTuple):
    client: MlflowClient
    experiment: str  # its id


def chosen_uri() -> str:
    """Empty for the project's own store."""
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def tracking_uri() -> str:
    return chosen_uri() or f"sqlite:///{paths.root() / 'mlflow.db'}"


def open_store() -> Store:
    uri, name = tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or "dethrone"
    is_database = uri.startswith(DATABASES)
    try:
        # Two processes that create the store at once crash one of them.
        with FileLock(paths.root() / "mlflow.db.lock"):
            client = MlflowClient(uri)
            found = _promptly(lambda: client.get_experiment_by_name(name), None if is_database else PATIENCE_SECONDS)
            if found is None:
                # An absolute location, or a queued run's artifacts would be deleted with its folder.
                location = (paths.root() / "mlartifacts").as_uri() if is_database else None
                return Store(client, client.create_experiment(name, location, experiment_tags()))
            if found.lifecycle_stage == "deleted":
                raise UserError(
                    f"The MLflow experiment {name} was deleted. Set MLFLOW_EXPERIMENT_NAME to a new name, "
                    f"or run: mlflow experiments restore -x {found.experiment_id}"
                )
    except MlflowException as error:
        raise unusable(error) from None
    return Store(client, found.experiment_id)


def unusable(error: Exception) -> UserError:
    fix = "Check MLFLOW_TRACKING_URI, or unset it" if chosen_uri() else "Check mlflow.db, and that the disk has space"
    return UserError(f"MLflow cannot be used: {first_line(error)}. {fix}.")


def _promptly(ask: Callable[[], T], seconds: float | None) -> T:
    """MLflow's own timeout is for each of several tries, and must be long enough for a slow upload."""
    try:
        return in_background(ask).result(seconds)
    except TimeoutError:
        raise unusable(TimeoutError(f"the server gave no answer in {seconds} seconds")) from None
