"""The MLflow record, in a real store."""

import math
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from imports import REPO
from mlflow import MlflowClient

from stages.runtime.errors import UserError
from stages.runtime.files import read_json
from stages.runtime.tracking import track


def start(folder, body):
    program = f"import os, sys; sys.path.insert(0, {str(REPO)!r}); from stages.runtime.tracking import track\n"
    return subprocess.Popen([sys.executable, "-c", program + f"with track('child', {{}}): {body}"], cwd=folder)


def statuses(folder):
    runs = MlflowClient(f"sqlite:///{folder}/mlflow.db").search_runs(["1"])
    return sorted((run.info.run_name, run.info.status) for run in runs)


def test_processes_can_create_the_store_at_once_and_a_killed_run_does_not_stay_running(here):
    children = [start(here, "pass"), start(here, "os.kill(os.getpid(), 9)")]
    assert [child.wait() for child in children] == [0, -9]
    with track("outer", {}), track("inner", {}):
        assert statuses(here) == [
            ("child", "FINISHED"),
            ("child", "KILLED"),
            ("inner", "RUNNING"),
            ("outer", "RUNNING"),
        ]


def test_a_crash_shows_as_failed(here):
    with pytest.raises(ZeroDivisionError), track("train", {}):
        raise ZeroDivisionError
    assert statuses(here) == [("train", "FAILED")]
    assert not Path("outputs/runs/train.json").exists()


def test_nulls_and_lists_are_logged_and_non_finite_metrics_are_left_out(here):
    with track("train", {"a.b": None, "a.c": ["x"] * 5000}) as run:
        run.conclude({"loss": math.inf, "shortfall": math.nan, "win_rate": 0.25})
    logged = run.client.get_run(run.id).data
    assert logged.params["a.b"] == "null"
    assert logged.params["a.c"].startswith('["x", "x"')
    assert logged.metrics == read_json(Path("metrics/train.json")) == {"win_rate": 0.25}


def test_a_deleted_experiment_is_explained(here):
    with track("train", {}) as run:
        pass
    run.client.delete_experiment("1")
    with pytest.raises(UserError, match="mlflow experiments restore -x 1"), track("train", {}):
        pass


def test_a_server_that_is_down_is_reported_without_its_password(here, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match="MLFLOW_TRACKING_URI") as caught, track("train", {}):
            pass
    assert "hunter2" not in str(caught.value)
