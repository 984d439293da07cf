"""Whole runs of the `train` stage: guards, checkpoints, LoRA and the export."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from tiny import make_model
from train_stage import SAMPLES, flat, load, plain_losses, prepare, run, train_runs

from stages.runtime.errors import UserError
from stages.scoring.base_table import BaseLosses, write_base_losses
from stages.scoring.pins import pin
from stages.scoring.tokens import TokenFile
from stages.training import guards, learner

ALL = {"keep_checkpoints": 99}
CONSTANT = {"schedule.kind": "constant", "warmup_fraction": 0.0}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """With a store, which takes seconds to create."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("prepared"))
        prepare()
        run({"steps": 0})
    return folder


@pytest.fixture(autouse=True)
def ready(prepared, here):
    shutil.copytree(prepared, here, dirs_exist_ok=True)


def checkpoint(step):
    return Path(f"outputs/checkpoints/step-{step:06d}")


def weights(folder):
    return flat(load(folder))


def kept():
    return sorted(int(folder.name[5:]) for folder in Path("outputs/checkpoints").iterdir())


def steps_of(name):
    return [step for step, _ in train_runs()[0][1][name]]


def assert_reports_the_export(metrics):
    losses, base = (plain_losses(load(folder), SAMPLES["validation"]) for folder in ("outputs/model", "tiny"))
    assert metrics["best_validation_loss"] == pytest.approx(losses.mean(), abs=2e-5)
    assert metrics["best_validation_win_rate"] == (losses < 0.99 * base).mean()


@pytest.mark.parametrize("is_the_base", [True, False])
def test_step_0_is_scored_unless_the_start_is_the_base(is_the_base):
    file, marked = Path("outputs/base_losses/validation.parquet"), np.full(16, 9.0)
    ids, base = TokenFile(Path("outputs/tokens/validation.arrow")).ids(), pin("model.base", "tiny").content
    write_base_losses(file, ids, BaseLosses(marked, "fp32", base if is_the_base else "another"))
    run({"steps": 2})
    first, last = (loss for _, loss in train_runs()[0][1]["validation_loss"])
    assert first == pytest.approx(9 if is_the_base else plain_losses(load("tiny"), SAMPLES["validation"]).mean())
    assert last == pytest.approx(plain_losses(load(checkpoint(2)), SAMPLES["validation"]).mean())


def test_a_run_logs_each_step_exports_the_best_and_keeps_the_last_few():
    metrics = run({"steps": 7, "eval_every": 3, "keep_checkpoints": 2})
    assert steps_of("validation_win_rate") == [0, 3, 6, 7]
    names = "loss lr grad_norm tokens_per_second skipped_samples behind_samples win_rate shortfall overshoot"
    assert [steps_of(f"train_{name}") for name in names.split()] == [list(range(1, 8))] * 9
    assert (metrics["best_step"], kept(), metrics["epochs"]) == (7, [6, 7], 28 / 22)
    assert_reports_the_export(metrics)
    assert torch.equal(weights("outputs/model"), weights(checkpoint(7)))
    about = json.loads((checkpoint(7) / "checkpoint.json").read_text())
    assert about == {"format": 2, "step": 7, "optimizer": "adamw", "optimizer_options": {}, "lora": None}
    assert len({file.stat().st_mode for file in Path("outputs/model").iterdir()}) == 1


@pytest.mark.parametrize("changes", [{"steps": 0}, {"lr": 100.0}, {"lr": 100.0, "revert.enabled": False}])
def test_no_steps_or_a_blow_up_export_the_start(changes, capsys):
    assert run(changes)["best_step"] == 0
    assert torch.equal(weights("outputs/model"), weights("tiny"))
    assert ("No step beat the start" in capsys.readouterr().out) == ("lr" in changes)


def test_a_run_that_is_reverted_again_and_again_lowers_its_rate_and_stops_saying_why(capsys):
    metrics = run(CONSTANT | {"lr": 100.0, "steps": 50, "eval_every": 1})
    assert [lr for _, lr in train_runs()[0][1]["train_lr"]] == [100, 100, 50, 25, 12.5]
    assert (metrics["steps"], metrics["reverts"], metrics["stopped_by_reverts"]) == (5, 5, 1)
    assert "Stopped at step 5: 5 validations in a row were reverted" in capsys.readouterr().out


@pytest.mark.parametrize("changes", [{}, {"lora.rank": 2}, {"optimizer": "shampoo"}])
def test_a_revert_restores_the_weights_and_the_optimizer_and_goes_on_with_new_data(monkeypatch, changes):
    changes = changes | CONSTANT | ALL
    with monkeypatch.context() as patch:
        patch.setattr(learner, "learning_rate", lambda step, *_: 1e9 if step in (3, 4) else 0.003)
        assert run(changes)["reverts"] == 1
    reverted = weights(checkpoint(6))
    draw = learner.draw
    monkeypatch.setattr(learner, "draw", lambda size, seed, at, count: draw(size, seed, at + 8 * (at >= 8), count))
    run(changes | {"steps": 4})
    assert torch.equal(reverted, weights(checkpoint(4)))


@pytest.mark.parametrize("revert", [True, False])
def test_remerge_blends_with_the_last_accepted_weights(revert):
    """With plain SGD, whose steps depend on the weights alone."""
    changes = CONSTANT | ALL | {"optimizer": "sgd", "lr": 0.1, "batch_size": 22, "revert.enabled": revert, "steps": 2}
    run(changes | {"steps": 4, "remerge.enabled": True})
    shutil.copytree(checkpoint(2), "first")
    second = weights(checkpoint(4))
    for start, blended in (("tiny", weights("first")), ("first", second)):
        run(changes, start)
        torch.testing.assert_close(blended, 0.75 * weights(checkpoint(2)) + 0.25 * weights(start), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("revert", "cause", "steps"), [(False, "gradients", 11), (True, "reverts", 55)])
def test_gradients_that_stay_non_finite_bring_on_a_revert_or_a_stop(revert, cause, steps, capsys):
    run({"steps": 30, "lr": 0.02, "eval_every": 30})  # a random model is worse than a dead one
    shutil.copytree("outputs/model", "good")
    metrics = run(
        CONSTANT | {"lr": 1e30, "steps": 500, "eval_every": 500, "checkpoint_every": 500, "revert.enabled": revert},
        "good",
    )
    assert (metrics["steps"], metrics[f"stopped_by_{cause}"], metrics["best_step"]) == (steps, 1, 0)
    assert "steps were skipped, because their gradient was not finite" in capsys.readouterr().out


def test_patience_and_minutes_stop_a_run_which_still_validates_and_exports():
    metrics = run({"steps": 50, "patience": 2, "loss_floor": 99.0})
    assert (metrics["steps"], metrics["stopped_by_patience"]) == (6, 1)
    metrics = run({"steps": 50, "minutes": 1e-9})
    assert (metrics["steps"], metrics["stopped_by_minutes"], metrics["best_step"]) == (1, 1, 1)


@pytest.mark.parametrize(("of", "members"), [("last", [6, 7, 8]), ("best", None)])
def test_an_average_is_exported_when_it_validates_better(of, members, monkeypatch):
    run({"steps": 30, "lr": 0.02, "eval_every": 30})
    good = list(load("outputs/model").parameters())

    def scatter(self, number, _):
        """As a high rate does, around good weights."""
        torch.manual_seed(number)
        for weight, centre in zip(self.weights, good, strict=True):
            weight.data = centre.data + 0.1 * torch.randn_like(centre)

    monkeypatch.setattr(learner.Driver, "step", scatter)
    each = ALL | {"steps": 8, "eval_every": 1, "checkpoint_every": 1, "revert.enabled": False}
    metrics = run(each | {"average.count": 3, "average.of": of, "metric": "loss"})
    curve = train_runs()[0][1]["validation_loss"]
    members = members or [step for step, _ in sorted(curve, key=lambda point: point[1])[:3]]
    assert metrics["averaged"] == 3
    assert metrics["best_validation_loss"] < min(loss for _, loss in curve)
    torch.testing.assert_close(weights("outputs/model"), sum(weights(checkpoint(step)) for step in members) / 3)
    assert_reports_the_export(metrics)


def test_an_average_that_validates_worse_is_dropped():
    assert run({"average.count": 3})["averaged"] == 0
    assert torch.equal(weights("outputs/model"), weights(checkpoint(6)))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_a_narrow_export_is_judged_as_it_was_saved(name, dtype):
    metrics = run({"export_dtype": name})
    assert {weight.dtype for weight in load_file("outputs/model/model.safetensors").values()} == {dtype}
    assert torch.equal(weights("outputs/model"), weights(checkpoint(6)).to(dtype).float())
    assert not torch.equal(weights("outputs/model"), weights(checkpoint(6)))
    assert_reports_the_export(metrics)
    assert metrics["best_validation_loss"] != train_runs()[0][1]["validation_loss"][-1][1]


@pytest.mark.parametrize(
    ("kind", "options"),
    [("llama", {"tie_word_embeddings": True}), ("gpt2", {}), ("mixtral", {"num_key_value_heads": 2})],
)
def test_lora_gives_equal_losses_in_training_merged_and_as_an_adapter(kind, options):
    prepare(make_model(kind, **options))
    metrics = run({"lora.rank": 2, "lr": 0.02, "gradient_checkpointing": True})
    assert metrics["best_step"] > 0
    assert_reports_the_export(metrics)
    merged = load("outputs/model")
    with chdir("outputs"):
        adapted = AutoPeftModelForCausalLM.from_pretrained("model/adapter")
    np.testing.assert_allclose(*(plain_losses(each, SAMPLES["validation"]) for each in (merged, adapted)), atol=1e-5)
    assert torch.equal(merged.get_output_embeddings().weight, load("tiny").get_output_embeddings().weight)


def test_lora_changes_only_its_targets_and_by_its_rank_and_alpha():
    run({"lora": {"rank": 2, "alpha": 6.0, "targets": ["v_proj"]}, "revert.enabled": False})
    before, after = load("tiny").state_dict(), load(checkpoint(6)).state_dict()
    changed = {name: after[name] - before[name] for name in before if not after[name].equal(before[name])}
    assert list(changed) == [f"model.layers.{i}.self_attn.v_proj.weight" for i in (0, 1)]
    saved = load_file(checkpoint(6) / "adapter/adapter_model.safetensors")
    a, b = (saved[f"base_model.model.model.layers.0.self_attn.v_proj.lora_{part}.weight"] for part in "AB")
    torch.testing.assert_close(next(iter(changed.values())), 3 * b @ a, atol=1e-7, rtol=0)
    with pytest.raises(UserError, match=r"lm_head is not a layer that can be adapted. Choose from .*'q_proj'"):
        run({"lora": {"rank": 2, "targets": ["lm_head"]}})


@pytest.mark.parametrize("changes", [{}, {"lora.rank": 2}, {"optimizer": "ranger"}])
def test_a_second_phase_that_keeps_the_optimizer_equals_one_long_run(changes):
    """With the whole split as the batch, so that the order of the samples does not matter."""
    changes = changes | CONSTANT | {"batch_size": 22, "steps": 3, "eval_every": 3}
    run(changes | {"steps": 6})
    whole = weights("outputs/model")
    run(changes)
    shutil.copytree(checkpoint(3), "phase 1")
    gaps = []
    for keeps in (True, False):
        run(changes | {"continue_optimizer": keeps}, "phase 1")
        gaps.append((weights("outputs/model") - whole).norm() / (whole - weights("phase 1")).norm())
    assert gaps[0] < 1e-3 < 0.05 < gaps[1]


def test_a_second_phase_takes_its_own_settings_and_needs_a_state_that_fits():
    run()
    shutil.copytree(checkpoint(6), "phase 1")
    second = CONSTANT | {
        "continue_optimizer": True,
        "steps": 1,
        "lr": 0.5,
        "weight_decay": 2.0,
        "revert.enabled": False,
    }
    run(second | {"betas": [0.0, 0.0]}, "phase 1")
    # All has decayed, and with no memory AdamW steps by the rate itself.
    assert load(checkpoint(1)).model.layers[0].mlp.up_proj.weight.abs().median().item() == pytest.approx(0.5, abs=1e-3)
    with pytest.raises(UserError, match="was trained with optimizer_options"):
        run(second | {"optimizer_options": {"amsgrad": True}}, "phase 1")
    with pytest.raises(UserError, match="was trained with optimizer adamw"):
        run(second | {"optimizer": "sgd"}, "phase 1")
    Path("phase 1/state/optimizer.safetensors").unlink()
    Path("phase 1/state/optimizer.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="damaged optimizer state"):
        run(second | {"seed": 1}, "phase 1")
    run({"keep_optimizer": False})
    shutil.copytree(checkpoint(6), "light")
    with pytest.raises(UserError, match="holds no optimizer state"):
        run(second, "light")


def test_a_checkpoint_in_format_1_is_still_a_start():
    shutil.copytree("tiny", "old")
    Path("old/checkpoint.json").write_text('{"format": 1, "step": 12}')
    assert run(start="old")["best_step"] == 6


def test_the_best_step_stays_while_later_checkpoints_come_and_go(monkeypatch):
    monkeypatch.setattr(guards, "LOWER_IS_BETTER", ("loss", "shortfall", "overshoot"))
    run({"steps": 2, **CONSTANT})
    shutil.copytree("outputs/model", "better")
    assert (run({"metric": "overshoot", "steps": 8}, "better")["best_step"], kept()) == (0, [0, 8])
    assert torch.equal(weights("outputs/model"), weights("better"))
