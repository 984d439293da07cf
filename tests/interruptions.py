"""Interrupt real `train` processes, and print what came of it. Each is forked, which saves seconds of imports."""

import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import peft  # noqa: F401
import pytorch_optimizer  # noqa: F401
from train_stage import configure, hashes, prepare, train_runs

from stages import train
from stages.runtime.errors import exit_on_user_error

# Two epochs, with tolerances so tight that some validations are reverted.
HARD = {"steps": 12, "checkpoint_every": 3, "remerge.enabled": True, "average.count": 2, "schedule.kind": "constant"}
HARD |= {"revert.shortfall": 0.0, "revert.win_rate": 0.0, "revert.limit": 99, "loss_floor": 3.0}
CASES = {
    "adamw": {"lr": 0.7, "precision": "bf16"},
    "sgd": {"optimizer": "sgd", "lr": 3.0, "optimizer_options": {"momentum": 0.9}},
    "dadapt_adam": {"optimizer": "dadapt_adam", "lr": 1.0, "optimizer_options": {"d0": 0.1}},
    "shampoo": {
        "optimizer": "shampoo",
        "lr": 0.3,
        "optimizer_options": {"preconditioning_compute_steps": 4, "start_preconditioning_step": 4},
    },
    "ranger": {"optimizer": "ranger", "lr": 1.0},
}


def launch(largest_file=None):
    if pid := os.fork():
        return pid
    code = 0
    try:
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        os.dup2(1, 2)
        sys.stdout.reconfigure(line_buffering=True)
        if largest_file:  # writes then fail, as on a full disk
            save = train.Checkpoints.save

            def cramped(self, target, progress):
                if progress.step > HARD["checkpoint_every"]:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
                save(self, target, progress)

            train.Checkpoints.save = cramped
        with exit_on_user_error():
            train.main()
    except BaseException as error:
        print(repr(error), flush=True)
        code = 1
    os._exit(code)


def finish(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def outcome():
    """In a child, so that this process holds no connection to the store when it forks."""
    if pid := os.fork():
        finish(pid)
        return json.loads(Path("outcome").read_text())
    timeless = [
        (status, {k: v for k, v in curves.items() if "second" not in k and "system" not in k})
        for status, curves in train_runs()
    ]
    files = hashes() | {path.name: path.read_text() for path in Path().glob("outputs/plots/validation.csv")}
    Path("outcome").write_text(json.dumps({"files": files, "runs": timeless, "log": Path("log").read_text()}))
    os._exit(0)


def enter(name, changes):
    shutil.rmtree(ROOT / name, ignore_errors=True)
    os.chdir(shutil.copytree(ROOT / "prepared", ROOT / name))
    configure(changes, str(ROOT / "prepared" / "tiny"))


def killed(changes, seconds, times, chance):
    """One run, killed that many times at random moments."""
    while True:
        enter("killed", changes)
        for _ in range(times):
            pid = launch()
            time.sleep(chance.uniform(0, 0.75 * seconds))
            os.kill(pid, signal.SIGKILL)
            if finish(pid) == 0:
                seconds *= 0.8  # it had ended, so start over
                break
        else:
            finish(launch())
            return outcome()


def signalled(changes, number):
    enter("signalled", changes)
    pid = launch()
    while not list(Path().glob(".dethrone/training/*/step-000000")):
        time.sleep(0.002)
    os.kill(pid, number)
    finish(pid)
    status = outcome()["runs"][0][0]
    finish(launch())
    return outcome() | {"status": status}


def main(seed):
    chance, results = random.Random(seed), {}
    cases = CASES | {f"{name} with LoRA": changes | {"lora.rank": 2} for name, changes in CASES.items()}
    for name, changes in cases.items():
        enter("whole", HARD | changes)
        started = time.monotonic()
        finish(launch())
        seconds = time.monotonic() - started
        results[name] = {"whole": outcome(), "killed": killed(HARD | changes, seconds, 2, chance)}
    changes = HARD | CASES["adamw"]
    results["adamw"] |= {each.name: signalled(changes, each) for each in (signal.SIGINT, signal.SIGTERM)}
    enter("full", changes)
    finish(launch(largest_file=100_000))
    finish(launch())
    results["adamw"]["full disk"] = outcome()
    print(json.dumps(results))


if __name__ == "__main__":
    ROOT = Path.cwd()
    Path("prepared").mkdir()
    os.chdir("prepared")
    prepare()
    if not os.fork():
        from stages.runtime.tracking import track

        with track("check", {}):  # creates the store, as that stage does
            pass
        os._exit(0)
    os.wait()
    main(int(sys.argv[1]))
