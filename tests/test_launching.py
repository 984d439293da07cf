"""Stages start their own workers with torchrun, and survive the loss of one."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from imports import REPO
from project import Project
from tiny import make_model
from train_stage import configure, flat, load, prepare, run, train_runs

from stages.runtime.launching import agent
from stages.runtime.launching.job import AGENT_VARIABLE, Job

LONG = {"steps": 60, "lr": 0.0003, "batch_size": 3, "eval_every": 20, "checkpoint_every": 5}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def started(*words, cwd=None):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | ({} if cwd else {"PYTHONPATH": str(REPO)})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with psutil.Popen([sys.executable, "-m", *words], env=environment, cwd=cwd, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()


def workers(process):
    found = {}
    for each in process.children(recursive=True):
        with suppress(psutil.Error):
            if AGENT_VARIABLE in each.environ() and "stages.train" in each.cmdline():
                found[int(each.environ()["RANK"])] = each
    return found


def await_checkpoint(process, parent=None, root=Path()):
    """Returns the workers, found beforehand so that a test can act on one before the short run ends."""
    found = {}
    while 1 not in found or not any(path.name > "step-000000" for path in root.glob(".dethrone/training/*/step-*")):
        assert process.poll() is None, process.stdout.read()
        found = found if 1 in found else workers(parent or process)
        time.sleep(0.01)
    return found


def test_a_killed_worker_is_named_and_the_run_resumes_on_one_process(here):
    prepare()
    run(LONG)
    expected = flat(load("outputs/checkpoints/step-000060"))
    shutil.rmtree(".dethrone")

    configure(LONG | {"processes": 2, "shard": True})
    with started("stages.train") as job:
        both = await_checkpoint(job)
        both[1].suspend()
        listening = [each for one in (job, *both.values()) for each in one.net_connections() if each.status == "LISTEN"]
        both[1].kill()
        said = job.communicate(timeout=60)[0]
    assert job.returncode == 1
    assert f"error: Worker 1 (pid {both[1].pid} on {socket.gethostname()}) was killed by SIGKILL" in said
    assert "Traceback" not in said
    assert not both[0].is_running()
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    configure(LONG)
    with started("stages.train") as job:
        assert re.search(r"Resuming from step [1-5]", job.communicate()[0])
    torch.testing.assert_close(flat(load("outputs/checkpoints/step-000060")), expected, rtol=0, atol=1e-5)
    (status, curves), _ = train_runs()
    assert status == "FINISHED"
    assert [step for step, _ in curves["train_loss"]] == list(range(1, 61))


def test_an_interrupt_saves_once_and_workers_do_not_outlive_their_launcher(here):
    prepare()
    configure(LONG | {"processes": 2, "steps": 10**6})
    with started("stages.train") as job:
        await_checkpoint(job)
        job.send_signal(signal.SIGINT)
        (step,) = re.findall(r"Saved at step (\d+)", job.communicate(timeout=60)[0])
    assert job.returncode == 130
    assert train_runs()[0][0] == "KILLED"

    configure(LONG | {"processes": 2, "steps": 10**6, "shard": True})
    with started("stages.train") as job:
        assert job.stdout.readline() == f"Resuming from step {step}.\n"
        both = workers(job).values()
        job.kill()
        job.communicate(timeout=60)  # which ends when no worker holds the pipe
    assert len(both) == 2


def test_bad_input_that_every_worker_meets_is_said_once(here):
    prepare()
    configure({"processes": 2, "lora.rank": 2, "lora.targets": ["nothing"]})
    with started("stages.train") as job:
        (line,) = job.communicate()[0].splitlines()
    assert line.startswith("error: train.lora.targets: nothing is not a layer")


def test_sharding_lowers_the_peak_memory_of_each_process(here):
    model = make_model(hidden_size=512, intermediate_size=1024, num_hidden_layers=16)
    prepare(model)
    peaks = {}
    for shard in (False, True):
        configure({"processes": 2, "shard": shard, "steps": 2, "lr": 1e-5})
        with started("stages.train") as job:
            while job.poll() is None:
                for rank, worker in workers(job).items():
                    with suppress(OSError, TypeError):
                        status = Path(f"/proc/{worker.pid}/status").read_text()
                        peaks[shard, rank] = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024
                time.sleep(0.1)
            assert job.returncode == 0, job.stdout.read()
    for rank in (0, 1):
        assert peaks[False, rank] - peaks[True, rank] > 2 * model.num_parameters(), peaks


def test_two_nodes_match_one_process_through_the_whole_pipeline(tmp_path):
    one = Project.create(tmp_path / "one").make_tiny()
    one.set({"train.precision": "fp32", "train.lr": 0.001, "train.steps": 30, "train.eval_every": 15})
    one.repro("encode", "encode_suites")
    two = one.copy(tmp_path / "two")
    one.repro("evaluate")
    two.set({"train.nodes": 2, "train.rendezvous": free_address(), "train.shard": True})

    with started("stages.cli", "join", "1", cwd=two.root) as other:
        with started("dvc", "repro", "evaluate", cwd=two.root) as first:
            (lost := await_checkpoint(first, other, two.root)[1]).kill()
            said = first.communicate(timeout=60)[0]
        assert f"error: Worker 1 (pid {lost.pid} on" in said

        with started("dvc", "repro", "evaluate", cwd=two.root) as first:
            next(line for line in first.stdout if line.startswith("Resuming from step"))
            for each in [other, *other.children(recursive=True)]:
                each.kill()
            said = first.communicate(timeout=60)[0]
        assert "error: Node 1 has stopped answering" in said
        assert "Traceback" not in said

    with started("stages.cli", "join", "1", cwd=two.root):
        assert two.repro("evaluate") == ["train", "evaluate"]
    assert "Resuming from step" in two.output
    assert two.output.count("The challenger won") == 1

    torch.testing.assert_close(*(flat(load(each.root / "outputs/model")) for each in (one, two)), rtol=0, atol=1e-5)
    tables = [pq.read_table(each.root / "outputs/evaluation/samples.parquet").to_pydict() for each in (one, two)]
    for column in ("id", "base_loss", "loss"):
        assert tables[1][column] == pytest.approx(tables[0][column], abs=1e-5)
    examples = [json.loads((each.root / "outputs/evaluation/examples.json").read_text()) for each in (one, two)]
    assert [each["id"] for each in examples[1]] == [each["id"] for each in examples[0]]
    assert [len(two.runs(stage)) for stage in ("base_losses", "train", "evaluate")] == [1, 1, 1]


def test_a_machine_that_falls_silent_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "SILENCE_SECONDS", 0)
    job = Job(tmp_path)
    job.beat(2)  # node 1 has not joined yet, which is no failure
    with agent._watching(job, 0, 3):
        agent._wait_for_machines(job, 3)
    assert job.failure()[1].startswith("Node 2 has stopped answering")
