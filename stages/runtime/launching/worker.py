"""Turn a stage into one of a job's workers."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from .. import team
from ..errors import advice
from .job import AGENT_VARIABLE, BEAT_SECONDS, JOB_VARIABLE, RESUME, Blame, Job, worker_name
from .params import TeamParams

# Long, because the others wait while the leader downloads or saves. A lost worker is noticed in other ways.
PATIENCE = timedelta(hours=2)
GRACE_SECONDS = 10  # for the leader to close its MLflow run


@contextmanager
def together(stage: str, params: TeamParams, device: torch.device) -> Iterator[None]:
    """The block runs in each worker. The process that DVC started only launches them, and exits when they have."""
    if params.all_processes == 1:
        yield
        return
    if AGENT_VARIABLE not in os.environ:
        from .agent import launch

        launch(stage, params, device)
        raise SystemExit
    job, rank = Job(Path(os.environ[JOB_VARIABLE])), int(os.environ["RANK"])
    threading.Thread(target=_leave_with_the_others, args=[job], daemon=True).start()
    if rank:
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        store = dist.FileStore(str(job.folder / "workers"), -1) if params.nodes == 1 else None
        dist.init_process_group(backend, store=store, rank=rank, world_size=params.all_processes, timeout=PATIENCE)
        yield
        team.wait()
        dist.destroy_process_group()
    except (Exception, KeyboardInterrupt) as error:
        job.report(*_account(error, worker_name(rank, os.getpid())))
        if not job.failure():  # the disk is full
            raise
        sys.stdout.flush()
        os._exit(1)  # an orderly exit could wait for the others


def _account(error: BaseException, who: str) -> tuple[Blame, str]:
    if isinstance(error, KeyboardInterrupt):
        return Blame.STOPPED, "A worker was interrupted."
    if message := advice(error):
        return Blame.RAISED, message
    if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error)):
        return Blame.LOST_ANOTHER, f"{who} lost touch with another ({error}). {RESUME}"
    return Blame.RAISED, f"{who} failed. {RESUME}\n{''.join(traceback.format_exception(error))}"


def _leave_with_the_others(job: Job) -> None:
    """NCCL can wait for ever for a worker that is gone, and an orphan would train on with no one watching."""
    while os.getppid() == int(os.environ[AGENT_VARIABLE]):
        if job.failure() or not job.folder.exists():
            time.sleep(GRACE_SECONDS)
            break
        time.sleep(BEAT_SECONDS)
    os._exit(1)
