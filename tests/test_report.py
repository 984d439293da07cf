"""The report of a real run, with hostile text, a revert and a team's server."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from data_stages import fetched
from mlflow import MlflowClient
from project import Project, write_rows
from servers import MlflowServer
from tiny import PAIRS, chat, encoded, make_tokenizer
from train_stage import load

from benchmarks.reference import reference_tokens
from stages.runtime.errors import UserError
from stages.scoring.examples import extreme_rows, pieces

ATTACK = '</pre><script>alert(1)</script><img src=x onerror="a">{{ 7 * 7 }} é😀'
KINDS = [ATTACK, "$x_1$", None]
ROWS = [
    {"prompt": f"{row['prompt']} {ATTACK}", "response": f"{row['response'][:60]} {ATTACK}", "Kind": KINDS[i % 3]}
    for i, row in enumerate(PAIRS[:200])
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.rows, self.quotes, self.into = [], [], [], None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "pre"):
            self.into = self.quotes if tag == "pre" else self.rows[-1]
            self.into.append("")

    def handle_endtag(self, tag):
        self.into = None if tag in ("td", "pre") else self.into

    def handle_data(self, data):
        if self.into:
            self.into[-1] += data


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    project = Project.create(folder / "project").make_tiny([*ROWS, *ROWS[:2], {"prompt": "Anyone?", "response": ""}])
    project.set({"fetch.category_field": "kind", "report.register_as": "chat", "train.steps": 8, "train.eval_every": 1})
    project.set({"train.schedule.kind": "constant", "train.revert.shortfall": 0.0})
    # So that some step is reverted, and the same ones whatever the processor's bf16 does.
    project.set({"train.precision": "fp32", "train.lr": 0.6, "train.revert.win_rate": 0.0, "train.revert.limit": 99})
    with MlflowServer(folder / "server") as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server.uri)
        project.repro()
        patch.undo()
        project.server = server.uri
        project.page = Page((project.root / "outputs/report/index.html").read_text())
        project.samples = pq.read_table(project.root / "outputs/evaluation/samples.parquet").to_pylist()
        test = pq.read_table(project.root / "outputs/snapshot/test.parquet").to_pylist()
        project.messages = {row["id"]: row["messages"] for row in test}
        yield project


def test_everything_goes_to_the_teams_server(project):
    client = MlflowClient(project.server)
    (row,) = client.search_runs(["1"], "tags.stage = 'report'")
    assert row.data.metrics["win_rate"] == project.metrics("evaluate")["win_rate"]
    assert client.get_model_version_by_alias("chat", "champion").run_id == row.info.run_id
    stored = {file.name for file in (project.root.parent / "server/mlartifacts").rglob("*")}
    assert {"index.html", "model.safetensors", "trained_on.npy"} < stored
    assert not {"mlflow.db", "mlartifacts", "mlruns"} & {path.name for path in project.root.iterdir()}


def test_users_text_stays_text_and_nothing_is_fetched(project):
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in project.page.tags}
    assert [found["src"][:5] for tag, found in project.page.tags if tag == "img"] == ["data:"] * 4
    whole = {make_tokenizer().apply_chat_template(each, tokenize=False) for each in project.messages.values()}
    assert len({quote.removeprefix("\n") for quote in project.page.quotes} & whole) == 10


def test_the_groups_hold_the_samples_own_wins(project):
    kinds = {row["prompt"]: row["Kind"] or "(none)" for row in ROWS}
    shown = {cells[0]: cells[1:3] for cells in project.page.rows if len(cells) == 4}
    assert set(kinds.values()) < shown.keys()
    for name, cells in shown.items():
        if name in kinds.values():
            members = [row for row in project.samples if kinds[project.messages[row["id"]][0]["content"]] == name]
        else:
            low, high = (int(name.split()[at]) for at in (0, -1))
            members = [row for row in project.samples if low <= row["tokens"] <= high]
        assert cells == [
            str(len(members)),
            f"{np.mean([row['loss'] < 0.99 * row['base_loss'] for row in members]):.1%}",
        ]
    assert sum(int(cells[0]) for cells in shown.values()) == 2 * len(project.samples)


def test_the_rows_add_up_from_fetched_to_trained(project):
    (first, *lines) = [(cells[0], int(cells[1])) for cells in project.page.rows if len(cells) == 2]
    left = first[1]
    for label, rows in lines:
        assert rows < 0 or rows == left, label
        left += min(rows, 0)
    assert (first, lines[-1]) == (("rows fetched", 203), ("samples drawn in training", 128))
    assert ("a duplicate conversation", -2) in lines


def test_reverts_are_marked(project):
    curves = [base64.b64decode(found["src"].partition(",")[2]) for tag, found in project.page.tags if tag == "img"][2:]
    marks = [re.search(r'LineCollection_1">(.*?)</g>', each.decode(), re.S)[1].count("<path") for each in curves]
    assert marks == [project.metrics("train")["reverts"]] * 2


@torch.no_grad()
def test_each_tokens_losses_are_those_of_plain_transformers(project):
    examples = json.loads((project.root / "outputs/evaluation/examples.json").read_text())
    by_gain = [row["id"] for row in sorted(project.samples, key=lambda row: -row["loss"] / row["base_loss"])]
    assert [each["id"] for each in examples] == by_gain[:5] + by_gain[::-1][:5]
    tokens, is_target = reference_tokens(make_tokenizer(), project.messages[examples[0]["id"]])
    scored = [piece for piece in examples[0]["pieces"] if "loss" in piece]
    for name, folder in {"base_loss": "tiny", "loss": "outputs/model"}.items():
        logits = load(project.root / folder)(torch.tensor([tokens])).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:]), reduction="none")[is_target[1:]]
        assert [piece[name] for piece in scored[:20]] == pytest.approx(losses[:20].tolist(), abs=1e-4)
        assert sum(piece[name] for piece in scored) == pytest.approx(losses.sum().item(), abs=1e-2)
    colours = [found["style"][12:19] for tag, found in project.page.tags if tag == "span" and "title" in found]
    assert colours[: len(scored)] == ["#1f6fb2" if each["loss"] < each["base_loss"] else "#d9730d" for each in scored]


def test_a_loss_that_is_not_finite_is_the_worst_and_a_cut_character_is_shown():
    assert extreme_rows(np.array([1, np.nan, 3.0]), np.full(3, 2.0)) == {"worst": [1, 2], "best": [0]}
    tokenizer = make_tokenizer()
    sample = encoded(tokenizer.encode("a"), tokenizer.encode("é😀")[:-1])
    found = list(pieces(sample, tokenizer.backend_tokenizer, np.ones(5), np.array([1, 2, np.nan, 1, 1])))
    assert found[1:] == [{"text": "é", "base_loss": 2, "loss": 3}, {"text": "\ufffd", "base_loss": 3, "loss": None}]


def test_a_category_is_read_as_text_and_changes_no_id(here):
    row = {"messages": chat("Hi", "Hello")}
    write_rows(here / "a.jsonl", [row, *(row | {"Category": value} for value in (7, " x ", "", None, ["y"]))])
    samples, _ = fetched(source="files", paths=["a.jsonl"])
    assert [sample.get("category") for sample in samples] == [None, "7", "x", None, None, None]
    assert len({sample["id"] for sample in samples}) == 1
    with pytest.raises(UserError, match=r"no row has topic. Choose from \['Category'\]"):
        fetched(source="files", paths=["a.jsonl"], category_field="topic")
