"""A stage's record: its MLflow run, under its experiment's row, and its metrics file."""

import json
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from mlflow.entities import Run as StoredRun
from mlflow.entities import RunTag
from mlflow.exceptions import MlflowException

from .. import paths, secrecy
from ..errors import UserError
from ..files import read_json, write_json
from ..fingerprints import hash_of
from .machine import machine_tags, origin_tags
from .outbox import Outbox, send_leftovers, sending
from .store import Store, open_store, unusable

Metrics = Mapping[str, float]

LAST_STAGE = "report"  # its run is the row
PINNED = (paths.CHECK / "params.json", paths.CHECK / "data.json", paths.CHECK / "suites.json")


class Run:
    def __init__(self, outbox: Outbox, run_id: str, stage: str) -> None:
        self.outbox, self.client = outbox, outbox.client
        self.id, self.stage = run_id, stage
        self.logged: dict[str, int] = {}  # before this process: each metric's last step

    def log_params(self, params: Mapping[str, Any]) -> None:
        self.outbox.post(self.id, params=_texts(params))

    def tag(self, tags: Mapping[str, Any]) -> None:
        self.outbox.post(self.id, tags=_texts(tags))

    def log(self, metrics: Metrics, step: int = 0) -> None:
        # MLflow would keep both points of a step that a resumed run does again.
        new = {name: value for name, value in _finite(metrics).items() if step > self.logged.get(name, -1)}
        self.outbox.post(self.id, metrics=[(name, float(value), _now(), step) for name, value in new.items()])

    def conclude(self, metrics: Metrics) -> None:
        """The stage's final numbers, to DVC and to MLflow."""
        write_json(paths.METRICS / f"{self.stage}.json", _finite(metrics))
        self.log(metrics)

    def end(self, status: str) -> None:
        self.outbox.post(self.id, status=(status, _now()))


@contextmanager
def track(stage: str, params: Mapping[str, Any], work: str | None = None, refused: bool = False) -> Iterator[Run]:
    """A later process that gives the same `work` goes on in the same run.

    `refused` is for params that `check` turned down, and so never pinned.
    """
    store = open_store()
    try:
        send_leftovers(store.client)
        close_killed_runs(store)
        with sending(store.client) as outbox:
            row = _open_row(store, outbox, stage, refused)
            run = row if stage == LAST_STAGE else _open_run(store, outbox, stage, row, work)
            status, outcome = "FINISHED", f"waiting after {stage}"
            try:
                run.log_params(params)
                yield run
                _leave_id(run)
            except KeyboardInterrupt:
                status, outcome = "KILLED", f"interrupted in {stage}"
                raise
            except BaseException as error:
                # Only our own messages are known to hold no password, and even they can name a sample.
                is_safe = isinstance(error, UserError) and (refused or not secrecy.is_private())
                cause = str(error) if is_safe else type(error).__name__
                status, outcome = "FAILED", f"failed in {stage}: {cause[:1000]}"
                raise
            finally:
                # With the disk full this fails too, and would hide the cause. The next stage to start closes the runs.
                with suppress(OSError):
                    run.end(status)
                    if run is not row or status != "FINISHED":
                        row.tag({"outcome": outcome})
                        row.end("SCHEDULED" if status == "FINISHED" else status)
    except MlflowException as error:
        raise unusable(error) from None


def _open_row(store: Store, outbox: Outbox, stage: str, refused: bool) -> Run:
    """The first stage that has work to do makes the row, so that an experiment that fails has one too."""
    origin = origin_tags()
    params, *data = [{}] if refused or not all(path.exists() for path in PINNED) else map(read_json, PINNED)
    name, data = origin.get("dvc.experiment"), [] if secrecy.is_private() else data  # a hash can confirm a guess
    key = hash_of([socket.gethostname(), str(paths.root()), name, params, data])
    unfinished = [each for each in _search(store, f"tags.experiment = '{key}'") if not each.data.metrics]
    tags = origin | {"stage": LAST_STAGE, "experiment": key, "outcome": f"in {stage}"}
    row = Run(outbox, _start(store, unfinished, name, tags), LAST_STAGE)
    row.log_params(params)
    return row


def _open_run(store: Store, outbox: Outbox, stage: str, row: Run, work: str | None) -> Run:
    tags = origin_tags() | {"stage": stage, "mlflow.parentRunId": row.id} | ({"work": work} if work else {})
    earlier = _search(store, f"tags.work = '{work}'") if work else []
    run = Run(outbox, _start(store, earlier, f"{stage} {tags.get('dvc.experiment', '')}".strip(), tags), stage)
    for metric in earlier[0].data.metrics if earlier else ():
        run.logged[metric] = max(point.step for point in store.client.get_metric_history(run.id, metric))
    return run


def _start(store: Store, earlier: list[StoredRun], name: str | None, tags: dict[str, str]) -> str:
    tags = tags | {"host": socket.gethostname(), "pid": str(os.getpid())}
    if not earlier:
        return store.client.create_run(store.experiment, tags=tags, run_name=name).info.run_id
    run_id = earlier[0].info.run_id
    store.client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])
    store.client.update_run(run_id, "RUNNING", name)
    return run_id


def _leave_id(run: Run) -> None:
    """In a file of its own, which only `report` reads: inside another output, it would rerun all that follows."""
    if run.stage != LAST_STAGE:
        machine = machine_tags()
        run.tag(machine)
        write_json(paths.RUNS / f"{run.stage}.json", {"run_id": run.id, "machine": machine})


def close_killed_runs(store: Store) -> None:
    """A process that is killed cannot end its own run, which would show as running for ever."""
    for run in _search(store, "attributes.status = 'RUNNING'"):
        with suppress(KeyError):  # not one of ours
            if run.data.tags["host"] == socket.gethostname() and not psutil.pid_exists(int(run.data.tags["pid"])):
                store.client.set_terminated(run.info.run_id, "KILLED")
                store.client.set_tag(run.info.run_id, "outcome", f"killed {run.data.tags['outcome']}")


def _search(store: Store, condition: str) -> list[StoredRun]:
    return store.client.search_runs([store.experiment], condition)


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}


def _now() -> int:
    return int(time.time() * 1000)


def _finite(metrics: Metrics) -> dict[str, float]:
    """JSON has no NaN, and MLflow turns infinity into 1.8e308, so such a metric is left out."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
