"""The documented commands, run as they are written, with a tiny model in place of the real one."""

import json
import re
import sys
from pathlib import Path

import pytest
from imports import REPO
from project import Project, write_rows
from tiny import PAIRS

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# These install, upload or never end. tests/installing.py and tests/test_commands.py run their like.
NOT_RUN = re.compile(r"^(make |python3 -m venv|pip install|hf upload|dethrone ui).*", re.M)
PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted((REPO / "docs").glob("*.md"))]


def follow(project, page):
    """All that the page's blocks print."""
    printed = ""
    for kind, block in re.findall(r"```(sh|python)\n(.*?)```", (REPO / page).read_text(), re.S):
        block = block.replace(REAL_MODEL, "tiny")
        if kind == "python":
            printed += project.run(sys.executable, "-c", block)
        elif "dethrone init my-project" not in block:
            printed += project.run("bash", "-ec", f'PATH="{Path(sys.prefix) / "bin"}:$PATH"\n{NOT_RUN.sub("", block)}')
    return printed


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("docs") / "project").make_tiny()
    write_rows(project.root / "data/pairs.jsonl", PAIRS[:300])
    write_rows(project.root / "data/new.jsonl", PAIRS[500:])
    project.repro()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "project")


def test_the_readme(project):
    assert re.search(r"outputs/model +tiny +\d", follow(project, "README.md"))
    assert [row.data.params["train.lr"] for row in project.runs("report")] == ["0.003", "0.003", "3e-05"]
    assert (project.root.parent / "my-project/dvc.yaml").exists()


def test_your_own_data_and_model(project):
    assert "base        ../champion" in follow(project, "docs/your-own.md")
    assert project.metrics("fetch")["rows"] == 300


def test_a_sweep_shares_its_work_keeps_the_test_split_and_round_trips_its_winner(project):
    project.dvc("exp", "run", "--queue", "--name", "broken", "-S", "train.lr=0")
    printed = follow(project, "docs/experiments.md")
    rows = {row.info.run_name: row for row in project.runs("report")[1:]}
    assert rows.keys() == {"broken", "lr-1", "lr-2", "winner"}
    assert (rows["broken"].info.status, re.search("broken.*Failed", printed) is not None) == ("FAILED", True)
    assert "train.lr is 0" in rows["broken"].data.tags["outcome"]
    assert ["win_rate" in rows[name].data.metrics for name in ("lr-1", "lr-2", "winner")] == [False, False, True]
    assert rows["winner"].data.tags["run.train"] == rows["lr-2"].data.tags["run.train"]
    assert [len(project.runs(stage)) for stage in ("snapshot", "base_losses", "train")] == [1, 1, 3]
    assert re.search(r"\[lr-2\].*\n.*\[lr-1\]", printed)
    assert re.search(r"metrics/train.json +best_validation_loss", printed)
    plots = (project.root / "dvc_plots/index.html").read_text()
    assert all(word in plots for word in ("lr-1", "lr-2", '"validation_win_rate"', '"train_loss"', '"base_loss"'))
    for file in ("outputs/model/model.safetensors", "outputs/report/index.html", "metrics/evaluate.json"):
        assert (project.root.parent / "colleague" / file).read_bytes() == (project.root / file).read_bytes()

    found = project.run(
        sys.executable, "-m", "stages.cli", "compare", "--run", "lr-1", "--data", "data/new.jsonl", "--json"
    )
    (duel, *_) = json.loads(found)["duels"]
    assert -0.1 < duel["loss_diff"] < 0  # the slow member's checkpoint, not the winner's


def test_several_processes_give_the_verdict_of_one(project):
    project.set({"train.precision": "fp32"})
    project.repro()
    assert re.search("in 2 replicas.*in 2 shards", follow(project, "docs/scaling.md"), re.S)
    one, *others = project.runs("report")[1:]
    assert [(row.data.params["train.processes"], row.data.params["train.shard"]) for row in others] == [
        ("2", "false"),
        ("2", "true"),
    ]
    assert [row.data.metrics["loss"] for row in others] == pytest.approx([one.data.metrics["loss"]] * 2, abs=1e-4)
    assert [run.data.tags["train.shard"] for run in project.runs("train")[-2:]] == ["false", "true"]


def test_comparing(project):
    assert "Chosen by training: step-000010" in follow(project, "docs/compare.md")


def test_publishing(project):
    assert "'finish_reason'" in follow(project, "docs/publishing.md")
    project.repro("--force", "--single-item", "report")
    project.set({"train.steps": 3})
    project.repro()
    assert "version 2 of assistant. Version 1 did better" in project.output
    project.set({"margin": 0.9})
    project.repro()
    assert "Not registered" in project.output
    assert project.store().get_model_version_by_alias("assistant", "champion").version == 1
    assert len(project.store().search_model_versions()) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
