"""Whole runs of real dvc on a tiny model."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from data_stages import lines_of
from imports import REPO
from project import Project, with_changes, write_rows
from stand_ins import KEY, Wandb
from test_dvc_yaml import STAGES
from tiny import CHATML, PAIRS, make_model, make_tokenizer, save_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.reference import reference_loss, reference_tokens
from stages.check import AllParams
from stages.data.samples import read_samples
from stages.scoring.tokens import TokenFile

MAX_LENGTH = 140
AFTER_CHECK = [
    "fetch",
    "snapshot",
    "encode",
    "encode_suites",
    "base_losses",
    "train",
    "evaluate",
    "benchmark",
    "report",
]


def write_data(project, rows):
    write_rows(project.root / "my data.jsonl", rows)


ROWS = [
    *PAIRS[:200],
    *PAIRS[:3],
    {"prompt": "Anyone?", "response": ""},
    {"prompt": "Far too long. " * 100, "response": "Indeed."},
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("my project")).make_tiny(ROWS)
    project.set({"model.max_length": MAX_LENGTH})
    assert project.repro() == AFTER_CHECK
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


@torch.no_grad()
def plain_losses(folder, rows):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    samples = [[part[:MAX_LENGTH] for part in reference_tokens(tokenizer, row["messages"])] for row in rows]
    return np.array([reference_loss(model, *sample).item() for sample in samples]), [sum(s[1]) for s in samples]


def test_plain_transformers_gives_the_reported_losses_and_win_rate(finished):
    reported = pq.read_table(finished.root / "outputs/evaluation/samples.parquet").to_pydict()
    by_id = {row["id"]: row for row in pq.read_table(finished.root / "outputs/snapshot/test.parquet").to_pylist()}
    rows = [by_id[key] for key in reported["id"]]
    loss, targets = plain_losses(finished.root / "outputs/model", rows)
    base_loss, _ = plain_losses(finished.root / "tiny", rows)
    np.testing.assert_allclose(reported["loss"], loss, rtol=0, atol=1e-4)
    np.testing.assert_allclose(reported["base_loss"], base_loss, rtol=0, atol=1e-4)
    assert reported["tokens"] == targets
    metrics = finished.metrics("evaluate")
    assert metrics["win_rate"] == (loss < 0.99 * base_loss).mean()
    assert metrics["loss_diff"] == pytest.approx((loss - base_loss).mean(), abs=1e-4)
    assert metrics["dethroned"] == 1
    assert "Dethroned: the challenger beats the base." in finished.output


def test_the_script_in_the_docs_reproduces_the_losses(finished):
    script = (REPO / "docs" / "scoring.md").read_text().split("```python")[1].split("```")[0]
    printed = np.array(
        re.findall(r"^([\d.]+) ([\d.]+)$", finished.run(sys.executable, "-c", script), re.M), dtype=float
    )
    assert len(printed) == finished.metrics("evaluate")["samples"]
    np.testing.assert_allclose(printed[:, 0], printed[:, 1], rtol=0, atol=1e-4)


def test_every_row_is_accounted_for(finished):
    fetch, snapshot, encode = (finished.metrics(stage) for stage in ("fetch", "snapshot", "encode"))
    assert (fetch["rows"], fetch["dropped"], snapshot["duplicates"], encode["no_target"]) == (205, 1, 3, 1)
    assert sum(pq.read_metadata(file).num_rows for file in (finished.root / "outputs/base_losses").iterdir()) == 200
    assert "1 unusable, 3 duplicate" in finished.output
    listed = [row for file in finished.root.glob("outputs/*/dropped.jsonl") for row in lines_of(file)]
    assert sorted((row["file"], row["line"]) for row in listed) == [("my data.jsonl", i) for i in range(201, 206)]
    assert f"{encode['at_max_length']} of those at 140 tokens, and 1 more dropped" in finished.output


def test_the_output_is_quiet(finished):
    assert "warn" not in finished.output.lower()
    assert "\x1b" not in finished.output
    assert len(finished.output.splitlines()) < 80


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_logs_its_params_and_metrics(finished, stage):
    (run,) = finished.runs(stage)
    assert run.info.status == "FINISHED"
    assert finished.metrics("evaluate" if stage == "report" else stage).items() <= run.data.metrics.items()
    name, value = {
        "fetch": ("fetch.paths", '["my data.jsonl"]'),
        "snapshot": ("snapshot.max_train", "null"),
        "encode": ("model.max_length", "140"),
        "encode_suites": ("benchmark.answers", "0"),
        "base_losses": ("model.base", "tiny"),
        "benchmark": ("device", "cpu"),
        "evaluate": ("margin", "0.01"),
    }.get(stage, ("train.lr", "0.003"))
    assert run.data.params[name] == value


def test_validation_starts_at_an_exact_tie_with_the_base(finished):
    (run,) = finished.runs("train")
    curve = finished.store().get_metric_history(run.info.run_id, "validation_win_rate_no_margin")
    assert [point.step for point in curve] == [0, 4, 8, 10]
    assert curve[0].value == 0.5


def test_the_row_holds_the_curves_and_says_where_its_numbers_come_from(finished):
    (row,), (train,) = finished.runs("report"), finished.runs("train")
    for stage in set(STAGES) - {"report"}:
        (run,) = finished.runs(stage)
        assert (run.data.tags["mlflow.parentRunId"], row.data.tags[f"run.{stage}"]) == (
            row.info.run_id,
            run.info.run_id,
        )
    for name in ("train_loss", "train_lr", "validation_win_rate", "reverted"):
        ours, theirs = (finished.store().get_metric_history(run.info.run_id, name) for run in (row, train))
        assert [(point.step, point.value) for point in ours] == [(point.step, point.value) for point in theirs] != []
    assert row.data.params.keys() > AllParams.parse(finished.params()).dotted().keys()
    assert row.data.tags["mlflow.source.git.commit"] == finished.run("git", "rev-parse", "HEAD").strip()
    assert (row.data.tags["version.transformers"], row.data.tags["outcome"]) == (transformers.__version__, "dethroned")
    assert {"data.hash", "hardware.cpu", "model.base_fingerprint"} < row.data.tags.keys()
    assert train.data.metrics["system/process_memory_megabytes"] > 100
    for each in row.inputs.dataset_inputs:
        file = finished.root / f"outputs/snapshot/{each.dataset.name}.parquet"
        assert each.dataset.digest == hashlib.sha256(file.read_bytes()).hexdigest()[:8]
    assert len(row.inputs.dataset_inputs) == 3


def test_a_second_run_does_nothing(project):
    (project.root / "my data.jsonl").touch()
    assert project.repro() == []
    assert len(project.store().search_runs(["1"])) == len(STAGES)


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("training/loop.py", {"train"}),
        ("data/reading/json_rows.py", {"fetch", "encode_suites"}),
        ("scoring/engine/head.py", {"base_losses", "train", "evaluate", "benchmark"}),
    ],
)
def test_a_code_edit_touches_only_the_stages_that_import_it(project, file, stale):
    with (project.root / "stages" / file).open("a") as stream:
        stream.write("# edited\n")
    assert project.stale() == stale


def test_a_data_edit_that_leaves_the_snapshot_alone_trains_nothing(project):
    write_data(project, [*reversed(ROWS), ROWS[0]])
    assert project.repro() == ["fetch", "snapshot", "encode", "report"]


def test_changing_the_test_split_trains_nothing(project):
    project.set({"snapshot.max_test": 5})
    assert project.repro() == ["snapshot", "encode", "base_losses", "evaluate", "report"]
    assert "Not dethroned: the challenger leads, but that could be chance." in project.output


def test_a_large_training_split_is_scored_only_for_who_needs_it(project):
    stage = project.root / "stages/base_losses.py"
    stage.write_text(stage.read_text().replace("FEW_SAMPLES = 1000", "FEW_SAMPLES = 100"))
    before = project.metrics("evaluate")
    project.repro()
    assert "train_base_loss" not in project.metrics("base_losses")
    assert project.metrics("evaluate") == before
    assert {"train_loss", "train_win_rate"} & project.runs("train")[-1].data.metrics.keys() == {"train_loss"}
    project.dvc("plots", "show")
    for changes in ({"train.log_wins": True}, {"train.log_wins": False, "train.objective": "relative"}):
        project.set(changes)
        project.repro("base_losses")
        assert "train_base_loss" in project.metrics("base_losses")


def test_an_edited_model_folder_is_noticed(project):
    save_model(project.root / "tiny", make_model(seed=1))
    project.repro("check")
    assert project.stale() == set(AFTER_CHECK) - {"fetch", "snapshot"}


def test_a_new_start_keeps_the_base_losses_and_a_blow_up_exports_step_0(project):
    shutil.copytree(project.root / "outputs/model", project.root / "round 1")
    project.set({"model.start": "round 1", "model.base": "tiny", "train.lr": 1e6})
    assert project.repro() == ["encode", "encode_suites", "train", "report"]  # the export is the same to the byte
    assert "no step beat the start" in project.output


def ids_of(project, *files):
    return {key for file in files for key in pq.read_table(project.root / file)["id"].to_pylist()}


def test_a_snapshot_that_grows_by_a_tenth_scores_that_tenth(project):
    before = pq.read_table(project.root / "outputs/base_losses").to_pylist()
    write_data(project, ROWS + PAIRS[200:220])
    project.repro("base_losses")
    assert (project.metrics("base_losses")["scored"], project.metrics("base_losses")["reused"]) == (20, 200)
    after = pq.read_table(project.root / "outputs/base_losses").to_pylist()
    assert all(row in after for row in before)


@pytest.mark.parametrize("role", ["start", "base"])
def test_what_a_model_trained_on_never_counts_in_a_win_rate(project, role):
    samples = TokenFile(project.root / "outputs/tokens/train.arrow")
    order = np.random.default_rng([0, 0]).permutation(len(samples))
    (checkpoint, *_) = sorted((project.root / "outputs/checkpoints").iterdir())
    trained_on = {samples[i].id for i in order[: 16 * int(checkpoint.name.removeprefix("step-"))]}
    shutil.copytree(checkpoint, project.root / "trained")
    project.set({"model.base": "tiny", f"model.{role}": "trained", "snapshot.test_fraction": 0.5})
    project.set({"snapshot.validation_fraction": 0.3})
    project.repro("base_losses")
    held_out = ids_of(project, "outputs/snapshot/test.parquet", "outputs/snapshot/validation.parquet")
    counted = ids_of(project, "outputs/base_losses/test.parquet", "outputs/base_losses/validation.parquet")
    assert not counted & trained_on
    assert project.metrics("encode")["trained_on"] == len(held_out & trained_on) > 50


@pytest.mark.parametrize("role", ["start", "base"])
def test_privacy_is_refused_with_a_model_that_saw_the_data_without_noise(project, role):
    shutil.copytree(project.root / "outputs/model", project.root / "trained")
    project.set({"model.base": "tiny", f"model.{role}": "trained", "train.privacy.epsilon": 8})
    assert "which no later noise can undo" in project.dvc("repro", succeeds=False)
    assert (project.root / "outputs/model/model.safetensors").exists()


def test_a_held_out_reply_that_is_also_in_the_training_split_does_not_count(project):
    long = [row for row in PAIRS if len(row["response"].split()) > 12][:100]
    write_data(project, long + [row | {"prompt": f"Help me out. {row['prompt']}"} for row in long])
    project.repro("encode")
    replies = {
        split: {
            row["id"]: row["messages"][-1]["content"]
            for row in read_samples(project.root / f"outputs/snapshot/{split}.parquet")
        }
        for split in ("train", "test")
    }
    fresh = [key for key, reply in replies["test"].items() if reply not in replies["train"].values()]
    assert [sample.id for sample in TokenFile(project.root / "outputs/tokens/test.arrow")] == fresh
    assert (len(fresh) < len(replies["test"]) / 2, project.metrics("snapshot")["near_duplicates"]) == (True, 0)


def next_round(project, succeeds=True):
    return project.run(sys.executable, "-m", "stages.next_round", succeeds=succeeds)


def test_the_winner_of_a_round_is_challenged_on_new_data_alone(project):
    next_round(project)
    assert "Add new data" in project.dvc("repro", succeeds=False)
    write_data(project, PAIRS[:400])
    project.set({"train.steps": 4, "margin": 0.9})
    next_round(project)  # the same round again
    project.repro()
    assert project.metrics("snapshot")["excluded"] == 200
    old, new = (np.load(project.root / f"{folder}/model/trained_on.npy") for folder in ("rounds/1", "outputs"))
    assert {mark.tobytes() for mark in old} < {mark.tobytes() for mark in new}
    assert "base        rounds/1/model" in project.output

    assert project.metrics("evaluate")["dethroned"] == 0
    assert "train rounds/2/model on new data, to beat rounds/1/model" in next_round(project)
    assert project.params()["snapshot"]["exclude"] == ["rounds/1/snapshot", "rounds/2/snapshot"]


@pytest.mark.parametrize("file", ["params.yaml", "tests/first_release/params.yaml"])
def test_a_new_round_changes_only_its_params_and_keeps_the_comments(project, file):
    before = (REPO / file).read_text().replace("source: sample", "source: cortex").replace("null", "")
    (project.root / "params.yaml").write_text(before)
    expected = project.params()
    expected["fetch"].setdefault("cortex", {})["label"] = "round 2"
    next_round(project)
    changes = {"model.start": "rounds/1/model", "snapshot.exclude": ["rounds/1/snapshot"]}
    assert project.params() == with_changes(expected, changes)
    assert re.findall("#.*", (project.root / "params.yaml").read_text()) == re.findall("#.*", before)


def test_a_half_finished_run_is_not_kept_as_a_round(project):
    write_data(project, PAIRS[:400])
    project.repro("snapshot")
    assert "The last run did not finish" in next_round(project, succeeds=False)
    assert not (project.root / "rounds").exists()


def test_cortex_goes_through_dvc_with_its_runs_and_steps_and_without_the_key(project, monkeypatch, tmp_path):
    rows = [{"_step": i, "prompts.3": row["prompt"], "responses.3": row["response"]} for i, row in enumerate(PAIRS)]
    server = Wandb({"one": {"history": rows}})
    for name, value in server.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    project.set({"fetch.source": "cortex", "fetch.paths": [], "fetch.cortex.samples": 150})
    assert project.repro("snapshot") == ["fetch", "snapshot"]
    server.close()
    origins = pq.read_table(project.root / "outputs/snapshot/origins.parquet").to_pylist()
    assert sorted((row["run"], row["step"]) for row in origins) == [("one", step) for step in range(450, 600)]
    files = [file for file in project.root.rglob("*") if file.is_file()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []


def test_a_misspelt_param_stops_at_once_and_loses_nothing(project):
    project.set({"train.lrr": 0.1})
    output = project.dvc("repro", succeeds=False)
    assert "error: params.yaml: train.lrr is not a param. Did you mean train.lr?\n" in output
    assert "Traceback" not in output
    assert (project.root / "outputs/model/model.safetensors").exists()


def test_an_optimizer_that_cannot_be_driven_is_refused_before_anything_is_lost(project):
    project.set({"train.optimizer": "sophiah"})
    assert "error: train.optimizer: the loop cannot drive sophiah" in project.dvc("repro", succeeds=False)
    assert (project.root / "outputs/model/model.safetensors").exists()


def test_a_start_with_other_tokens_is_refused_before_any_scoring(project):
    save_model(project.root / "other", tokenizer=make_tokenizer(CHATML.replace("brief", "kind")))
    project.set({"model.start": "other", "model.base": "tiny"})
    output = project.dvc("repro", succeeds=False)
    assert "chat templates differ" in output
    assert "stages.base_losses" not in output


def test_a_killed_temporary_experiment_resumes_in_the_same_run_and_leaves_nothing_behind(project):
    project.run("git", "add", "dvc.lock", "params.yaml", "metrics")
    project.run("git", "commit", "-m", "Baseline")
    command = ["exp", "run", "--temp", "-S", "train.steps=40", "-S", "+train.optimizer_options.eps=1e-6"]
    with subprocess.Popen(
        [Path(sys.prefix) / "bin" / "dvc", *command], cwd=project.root, start_new_session=True
    ) as dvc:
        while dvc.poll() is None and not list(project.root.glob(".dethrone/training/*/step-000008")):
            time.sleep(0.01)
        os.killpg(dvc.pid, signal.SIGKILL)
    assert "train.steps=40" in project.run(sys.executable, "-m", "stages.leftovers")
    assert "Resuming from step" in project.dvc(*command, "--name", "again")
    _, run = project.runs("train")
    curve = project.store().get_metric_history(run.info.run_id, "train_loss")
    assert (run.info.run_name, run.info.status) == ("train again", "FINISHED")
    assert [point.step for point in curve] == list(range(1, 41))
    _, killed, row = project.runs("report")
    assert (killed.info.status, killed.data.tags["outcome"]) == ("KILLED", "killed in train")
    assert run.data.tags["mlflow.parentRunId"] == row.info.run_id
    assert [point.step for point in project.store().get_metric_history(row.info.run_id, "train_loss")] == [
        *range(1, 41)
    ]
    assert "no leftover work" in project.run(sys.executable, "-m", "stages.leftovers")


def test_a_temporary_experiment_reuses_the_base_losses_and_logs_to_the_projects_store(project):
    project.run("git", "add", "dvc.lock", "params.yaml", "metrics")
    project.run("git", "commit", "-m", "Baseline")
    project.dvc("exp", "run", "--temp", "--name", "slow", "-S", "train.lr=3e-05", "-S", "train.steps=2e0")
    (_, report), (base_losses,) = project.runs("report"), project.runs("base_losses")
    assert (report.info.run_name, report.data.tags["dvc.experiment"]) == ("slow", "slow")
    assert (report.data.params["train.lr"], report.data.params["train.steps"]) == ("3e-05", "2")
    assert report.data.tags["run.base_losses"] == base_losses.info.run_id
    assert [file.path for file in project.store().list_artifacts(report.info.run_id)] == ["index.html", "summary.txt"]
    assert ",parent,win_rate,win_rate_low," in project.dvc("exp", "show", "--csv")
