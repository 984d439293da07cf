"""An interrupted run ends as an uninterrupted one does."""

import json
import os
import subprocess
import sys

import pytest
from imports import REPO
from train_stage import prepare, run

from stages import cli
from stages.commands import leftovers
from stages.runtime import work
from stages.training import export

NAMES = ["adamw", "sgd", "dadapt_adam", "shampoo", "ranger"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    command, environment = (
        [sys.executable, REPO / "tests" / "interruptions.py", "0"],
        os.environ | {"PYTHONPATH": str(REPO)},
    )
    return json.loads(subprocess.check_output(command, cwd=tmp_path_factory.mktemp("resume"), env=environment))


def assert_same(found, whole):
    assert whole["runs"][0][0] == "FINISHED", whole["log"]
    assert found["files"] == whole["files"], found["log"]
    assert found["runs"] == whole["runs"]  # one run, with each step once


@pytest.mark.parametrize("name", NAMES + [f"{name} with LoRA" for name in NAMES])
def test_after_kills_at_random_moments_every_file_and_curve_is_the_same(results, name):
    whole = results[name]["whole"]
    assert_same(results[name]["killed"], whole)
    totals = {metric: points[0][1] for metric, points in whole["runs"][0][1].items()}
    assert 0 < totals["reverts"] < 6
    assert totals["epochs"] > 1


def test_most_of_those_kills_were_resumed_from(results):
    assert sum("Resuming from step" in each["killed"]["log"] for each in results.values()) >= 5


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_saves_the_step_in_hand(results, name):
    found = results["adamw"][name]
    assert_same(found, results["adamw"]["whole"])
    step = found["log"].split("Saved at step ")[1].split(".")[0]
    assert f"Resuming from step {step}." in found["log"]
    assert found["status"] == "KILLED"


def test_a_full_disk_says_so_and_loses_only_the_steps_since_the_last_checkpoint(results):
    found = results["adamw"]["full disk"]
    assert_same(found, results["adamw"]["whole"])
    assert "If the disk is full, free some space" in found["log"]
    assert "Resuming from step 3." in found["log"]


def test_only_the_same_params_data_and_code_resume_and_leftovers_can_be_cleared(here, monkeypatch, capsys):
    def resumes(changes=None):
        with pytest.raises(KeyboardInterrupt):
            run({"steps": 2} | (changes or {}))
        return "Resuming" in capsys.readouterr().out

    def interrupt(*_):
        raise KeyboardInterrupt

    def listed(*words):
        leftovers.run(cli.parser().parse_args(["leftovers", *words]))
        return capsys.readouterr().out.splitlines()

    prepare()
    monkeypatch.setattr(leftovers, "enter_project", int)
    monkeypatch.setattr(export, "_copy", interrupt)
    assert [resumes(), resumes(), resumes({"seed": 1})] == [False, True, False]
    monkeypatch.setattr(export, "__file__", __file__)
    assert not resumes()
    (here / "outputs/tokens/train.arrow").write_bytes((here / "outputs/tokens/validation.arrow").read_bytes())
    (here / "outputs/base_losses/train.parquet").write_bytes(
        (here / "outputs/base_losses/validation.parquet").read_bytes()
    )
    assert not resumes()

    assert ["stopped at step 2" in line for line in listed()] == [True] * 4
    assert sum("train.seed=1" in line for line in listed()) == 1
    assert len(listed("--clear", work.folders()[0].name)) == 1
    with work.working("other", {}) as (running, _):
        listed("--clear")
        assert work.folders() == [running]
