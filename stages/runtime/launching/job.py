"""The folder through which a job's machines find each other, show that they live, and say what went wrong."""

import os
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from filelock import FileLock

from .. import paths
from ..files import read_json, write_json, write_text

JOB_VARIABLE, NODE_VARIABLE, AGENT_VARIABLE = "DETHRONE_JOB", "DETHRONE_NODE", "DETHRONE_AGENT"
STAGES = ("base_losses", "train", "evaluate")
BEAT_SECONDS = 0.5
LEFT = "left"  # the last beat of a machine that ends in good order
RESUME = "The same command resumes from the last checkpoint."


class Blame(IntEnum):
    """When one worker fails, all do. The lowest of these is the cause."""

    KILLED = 0
    RAISED = 1
    INTERRUPTED = 2  # on this machine
    STOPPED = 3  # with the others, after an interrupt
    TERMINATED = 4  # perhaps by torchrun, because of another
    LOST_ANOTHER = 5


@dataclass(frozen=True)
class Job:
    folder: Path

    def about(self) -> dict[str, Any]:
        return read_json(self.folder / "job.json")

    def beat(self, node: int) -> None:
        """Others look for a change, not at the time, so the machines' clocks need not agree."""
        self._write(f"beat-{node}", uuid.uuid4().hex)

    def leave(self, node: int) -> None:
        self._write(f"beat-{node}", LEFT)

    def last_beat(self, node: int) -> str | None:
        with suppress(OSError):
            return (self.folder / f"beat-{node}").read_text()
        return None

    def claim(self, node: int) -> bool:
        with suppress(FileExistsError):
            (self.folder / f"node-{node}").mkdir()
            return True
        return False

    def report(self, blame: Blame, message: str) -> None:
        self._write(f"failure-{blame}-{time.time_ns()}-{os.getpid()}", message)

    def failure(self) -> tuple[Blame, str] | None:
        with suppress(OSError):
            for file in sorted(self.folder.glob("failure-*")):
                return Blame(int(file.name.split("-")[1])), file.read_text("utf-8")
        return None

    def _write(self, name: str, text: str) -> None:
        if self.folder.exists():  # or the first machine has ended the job
            with suppress(OSError):
                write_text(self.folder / name, text)


def worker_name(rank: int, pid: int) -> str:
    return f"Worker {rank} (pid {pid} on {socket.gethostname()})"


def offered() -> list[Job]:
    return [Job(file.parent) for file in sorted(paths.work_folder("jobs").glob("*/job.json"))]


@contextmanager
def new_job(stage: str, nodes: int) -> Iterator[Job]:
    if nodes == 1:
        with tempfile.TemporaryDirectory() as folder:
            yield Job(Path(folder))
        return
    jobs = paths.work_folder("jobs")
    with FileLock(f"{jobs}.lock"):  # experiments that run at once would want the same machines and the same port
        shutil.rmtree(jobs, ignore_errors=True)  # those of a killed run
        job = Job(jobs / uuid.uuid4().hex)
        write_json(job.folder / "job.json", {"stage": stage, "folder": str(Path.cwd()), "nodes": nodes})
        try:
            yield job
        finally:
            shutil.rmtree(job.folder, ignore_errors=True)
