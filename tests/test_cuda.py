"""The CUDA path. What needs a GPU skips without one, and the rest of it is tried on a CPU."""

import shutil
import subprocess
import sys

import pytest
import torch
from imports import REPO
from project import Project
from test_scorer import PACKED, assert_equals_reference, gradient, reference
from tiny import make_model, random_samples
from train_stage import flat, load
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks import gpu
from benchmarks.job import Job
from stages.scoring.engine import attention, budget
from stages.scoring.engine.machine import DTYPES, autocast
from stages.scoring.engine.scorer import Scorer


def needs_gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPU")


DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpus(1))]


@needs_gpus(1)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt2"])
def test_cuda_equals_the_reference(kind, precision, tolerance):
    model = make_model(kind, **PACKED[kind]).cuda()
    assert assert_equals_reference(model, random_samples(1), None, precision, tolerance).is_packed


@needs_gpus(1)
def test_a_gpu_with_bf16_takes_the_variable_length_kernel():
    scorer = Scorer("tiny", make_model(**PACKED["llama"]).cuda(), random_samples(1))
    assert scorer.route.varlen == torch.cuda.is_bf16_supported(including_emulation=False)


@needs_gpus(2)
@pytest.mark.parametrize("shard", [False, True])
def test_two_gpus_match_one(tmp_path, shard):
    project, found = Project.create(tmp_path / "project").make_tiny(), []
    project.set({"device": "cuda", "score_precision": "fp32", "train.precision": "fp32", "train.lr": 0.001})
    for processes in (1, 2):
        project.set({"train.processes": processes, "train.shard": shard})
        shutil.rmtree(project.root / ".dethrone", ignore_errors=True)
        project.repro("evaluate")
        found.append(flat(load(project.root / "outputs/model")))
    torch.testing.assert_close(*found, rtol=0, atol=1e-5)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a compiler")
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_layers_equal_the_reference_and_share_one_compilation(device):
    model, samples = make_model(**PACKED["llama"], num_hidden_layers=10).to(device), random_samples(1)
    losses, expected = reference(model, samples)
    graphs = torch._dynamo.utils.counters["stats"]
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        found = Scorer("tiny", model, samples, 40, compiled=True).backward(samples, "fp32")
    assert found == pytest.approx(losses, abs=1e-4)
    assert (gradient(model) - expected).norm() < 1e-4 * expected.norm()
    assert 0 < graphs["unique_graphs"] < 10


@pytest.mark.parametrize("precision", DTYPES)
def test_the_estimate_of_activations_is_above_what_autograd_keeps_but_not_by_much(precision):
    model, kept = make_model(hidden_size=128, intermediate_size=448, num_key_value_heads=1), {}

    def keep(tensor):
        if 101 in tensor.shape:  # by token, so no copy of a weight
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x), autocast(model.device, DTYPES[precision]):
        hidden = model.model(torch.ones(1, 101, dtype=torch.int64)).last_hidden_state
    assert 1 < budget.bytes_per_token(model, precision, True) / (sum(kept.values()) / hidden.shape[1]) < 1.6


def test_the_pack_grows_with_free_memory():
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**dict(zip(gpu.WIDTHS, gpu.SIZES["1b"], strict=True))))
    found = [budget.tokens_that_fit(model, "bf16", True, free * 10**9) for free in (0, 16, 60, 1000)]
    assert found == [512, 1024, 8192, 16384]
    assert budget.tokens_that_fit(model, "bf16", False, 16 * 10**9) == 16384


@pytest.mark.parametrize("device", DEVICES)
def test_the_benchmark_checks_and_times_every_contender(device):
    options = ["--size=tiny", f"--device={device}", "--batch-size=4", "--steps=1", "--rounds=1"]
    said = subprocess.check_output([sys.executable, "-m", "benchmarks.gpu", *options], cwd=REPO, text=True)
    assert "fp32: losses within" in said
    assert [row.split(",")[0].split(" |")[0] for row in said.splitlines() if "(" in row] == [
        "| the reference loop",
        "| Trainer",
        "| dethrone",
    ]


def test_its_check_fails_on_a_fault_that_the_probe_cannot_see(tmp_path, monkeypatch, capsys):
    gpu.save_llama(tmp_path, "tiny")
    job, attend = Job(tmp_path, torch.device("cpu"), gpu.random_chats(3, 1000, 0), 3, 1), attention._attend
    assert gpu.check(job, ["fp32"], False)
    monkeypatch.setattr(attention, "_attend", lambda q, k, v, *rest: attend(q, k, v * (1 + (len(k[0, 0]) > 99)), *rest))
    assert not gpu.check(job, ["fp32"], False)
    assert "FAILED" in capsys.readouterr().out
