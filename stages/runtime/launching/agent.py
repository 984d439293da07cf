"""Start this machine's workers with torchrun, and say which worker or machine ended a job that failed."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch.distributed import DistError
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from ..errors import UserError, first_line
from .job import (
    AGENT_VARIABLE,
    BEAT_SECONDS,
    JOB_VARIABLE,
    LEFT,
    NODE_VARIABLE,
    RESUME,
    Blame,
    Job,
    new_job,
    worker_name,
)
from .network import meeting_options
from .params import TeamParams

SILENCE_SECONDS = 30  # after which a machine counts as lost
JOIN_MINUTES = 15
SAVE_SECONDS = 600  # to finish the step and save it, after an interrupt


def launch(stage: str, params: TeamParams, device: torch.device) -> None:
    """Returns when all the workers have done the stage."""
    if device.type == "cuda" and params.processes > (gpus := torch.cuda.device_count()):
        raise UserError(f"train.processes is {params.processes}, but this machine has {gpus} GPUs. Set it to {gpus}.")
    node = int(os.environ.get(NODE_VARIABLE, 0))
    with nullcontext(Job(Path(os.environ[JOB_VARIABLE]))) if node else new_job(stage, params.nodes) as job:
        os.environ |= {JOB_VARIABLE: str(job.folder), AGENT_VARIABLE: str(os.getpid())}
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // params.processes)))
        options = [*meeting_options(params, node, job.folder), "--module", f"{__name__.partition('.')[0]}.{stage}"]
        with _watching(job, node, params.nodes):
            _wait_for_machines(job, params.nodes)
            if not job.failure() and _run_workers(job, node, params, options):
                return
            if params.nodes > 1:
                _hear_from_the_others(job, node, params.nodes)
        blame, message = job.failure() or (Blame.RAISED, f"A worker failed. {RESUME}")
        if blame in (Blame.INTERRUPTED, Blame.STOPPED):
            print(message)
            raise KeyboardInterrupt
        raise UserError(message)


def _run_workers(job: Job, node: int, params: TeamParams, options: list[str]) -> bool:
    logging.disable(logging.ERROR)  # torchrun's account of every worker would bury the cause
    own = [f"--nproc-per-node={params.processes}", f"--shutdown-timeout={SAVE_SECONDS}", f"--log-dir={job.folder}"]
    try:
        torchrun.run(torchrun.parse_args(own + options))
        return True
    except ChildFailedError as error:
        # A worker that raised has said so itself. torchrun ends the others with SIGTERM, and later with SIGKILL.
        killed = [each for each in error.failures.values() if each.exitcode < 0]
        if killed and ((known := job.failure()) is None or known[0] == Blame.LOST_ANOTHER):
            first = min(killed, key=lambda each: (each.exitcode == -signal.SIGTERM, each.timestamp))
            who = worker_name(node * params.processes + first.local_rank, first.pid)
            hint = ", which is often for want of memory" * (first.exitcode == -signal.SIGKILL)
            blame = Blame.TERMINATED if first.exitcode == -signal.SIGTERM else Blame.KILLED
            job.report(blame, f"{who} was killed by {first.signal_name()}{hint}. {RESUME}")
    except SignalException:
        job.report(Blame.INTERRUPTED, f"Node {node} was interrupted.")
    except DistError as error:
        job.report(
            Blame.RAISED,
            f"Node {node} cannot meet the others at {params.rendezvous}: {first_line(error)}. "
            "Check train.rendezvous and the firewall.",
        )
    return False


def _wait_for_machines(job: Job, nodes: int) -> None:
    started, told = time.monotonic(), False
    while (missing := [node for node in range(nodes) if not job.last_beat(node)]) and not job.failure():
        commands, waited = ", ".join(f"`dethrone join {node}`" for node in missing), time.monotonic() - started
        if waited > 60 * JOIN_MINUTES:
            job.report(Blame.RAISED, f"Node {missing[0]} did not join in {JOIN_MINUTES} minutes. Run {commands}.")
        elif waited > 10 and not told:
            print(f"Waiting up to {JOIN_MINUTES} minutes for other machines to run {commands} here.", flush=True)
            told = True
        time.sleep(BEAT_SECONDS)


def _hear_from_the_others(job: Job, node: int, nodes: int) -> None:
    """After a failure, whose cause may be on another machine. One that was killed whole cannot say so."""
    before = list(map(job.last_beat, range(nodes)))
    time.sleep(BEAT_SECONDS * (6 if node else 10))  # the first waits longest, because it removes the folder
    silent = [other for other, beat in enumerate(before) if beat not in (None, LEFT) and beat == job.last_beat(other)]
    if silent and (job.failure() or [Blame.LOST_ANOTHER])[0] == Blame.LOST_ANOTHER:
        _report_silence(job, silent[0])


def _report_silence(job: Job, node: int) -> None:
    job.report(Blame.KILLED, f"Node {node} has stopped answering. {RESUME}")


@contextmanager
def _watching(job: Job, node: int, nodes: int) -> Iterator[None]:
    """A machine that loses power closes no connection, so the others' workers would wait for it."""
    ended = threading.Event()

    def watch() -> None:
        heard: dict[int, tuple[str, float]] = {}
        while not ended.wait(BEAT_SECONDS):
            job.beat(node)
            for other in set(range(nodes)) - {node}:
                if (beat := job.last_beat(other)) and beat != heard.get(other, [None])[0]:
                    heard[other] = beat, time.monotonic()
                elif other in heard and time.monotonic() - heard[other][1] > SILENCE_SECONDS and not job.failure():
                    _report_silence(job, other)

    job.beat(node)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        job.leave(node)
