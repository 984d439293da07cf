"""One step of training: its samples, its objective, its optimizer and its rate."""

import math

import numpy as np
import pytest
import pytorch_optimizer
import torch
from project import default_params, with_changes
from safetensors.torch import save_file
from tiny import make_model, random_samples, save_model
from train_stage import flat, plain_losses

from benchmarks.reference import reference_loss
from stages.runtime.errors import UserError
from stages.scoring.engine.models import load_model
from stages.scoring.engine.routes import PlainRoute
from stages.scoring.engine.scorer import Scorer
from stages.training import trees
from stages.training.batches import batch_size, draw, planned_steps
from stages.training.driver import require_drivable
from stages.training.learner import Learner
from stages.training.objectives import objective
from stages.training.params import TrainParams
from stages.training.progress import Progress
from stages.training.schedules import learning_rate
from stages.training.weights import Weights, recompute_layers

SAMPLES = random_samples(0, 10)
RELATIVE = {"objective": "relative"}
# One step then moves each weight by its gradient.
GRADIENT = {"optimizer": "sgd", "lr": 1.0, "steps": 1, "weight_decay": 0.0, "max_grad_norm": None}


def train_params(changes=None):
    return TrainParams.parse(with_changes(default_params()["train"], {"batch_size": 4} | (changes or {})))


def learner(model, changes=None, base=None, budget=None):
    base = np.full(len(SAMPLES), 6.0) if base is None else base
    scorer = Scorer("tiny", model, SAMPLES, budget)
    return Learner(scorer, Weights(model, None), SAMPLES, base, train_params(changes), 0.01, "fp32")


def run(learner):
    progress = Progress()
    return [learner.step(progress) for _ in range(learner.steps)]


def losses_of(model, rows):
    return [reference_loss(model, SAMPLES[row].tokens, SAMPLES[row].is_target) for row in rows]


def assert_moved_alike(model, plain, tolerance=1e-3):
    moved = (flat(plain) - flat(make_model())).norm()
    assert (flat(model) - flat(plain)).norm() < tolerance * moved


def test_steps_equal_plain_adamw_with_betas_warm_up_decay_and_clipping():
    model, plain = make_model(), make_model()
    changes = {"steps": 5, "lr": 0.01, "warmup_fraction": 0.4, "weight_decay": 0.5, "max_grad_norm": 0.3}
    steps = run(learner(model, changes | {"betas": [0.5, 0.8]}))

    optimizer = torch.optim.Adam(plain.parameters(), betas=(0.5, 0.8))
    for i, lr in enumerate([0.005, 0.01, 0.0075, 0.005, 0.0025]):
        loss = torch.stack(losses_of(plain, draw(10, 0, 4 * i, 4))).mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.3).item()
        assert norm > 0.3
        assert [steps[i][name] for name in ("loss", "grad_norm", "lr")] == pytest.approx([loss.item(), norm, lr], 1e-4)
        for weight in plain.parameters():
            weight.data *= 1 - lr * 0.5 * (weight.ndim > 1)
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()
        optimizer.zero_grad()
    assert_moved_alike(model, plain)


@pytest.mark.parametrize(
    ("name", "lr", "options", "kind", "settings"),
    [
        ("sgd", 0.1, {"momentum": 0.9}, torch.optim.SGD, {}),
        ("dadapt_adam", 1.0, {"d0": 1e-3}, pytorch_optimizer.DAdaptAdam, {}),
        (
            "shampoo",
            0.003,
            {"preconditioning_compute_steps": 3, "start_preconditioning_step": 3, "matrix_eps": 0.01},
            pytorch_optimizer.ScalableShampoo,
            {"graft_type": 2, "moving_average_for_momentum": True},
        ),
        ("ranger", 0.003, {}, pytorch_optimizer.Ranger21, {"num_iterations": 6, "disable_lr_scheduler": True}),
        ("Ada-Belief", 0.003, {"rectify": True}, pytorch_optimizer.AdaBelief, {}),
        ("schedule_free_adamw", 0.003, {}, pytorch_optimizer.ScheduleFreeAdamW, {}),
    ],
)
def test_other_optimizers_equal_their_librarys_in_a_plain_loop(name, lr, options, kind, settings):
    model, plain = make_model(), make_model()
    changes = {"optimizer": name, "lr": lr, "optimizer_options": options, "weight_decay": 0.0, "max_grad_norm": None}
    require_drivable(train_params(changes))
    run(learner(model, changes | {"steps": 6}))
    optimizer = kind(list(plain.parameters()), lr=lr, weight_decay=0.0, **options, **settings)
    getattr(optimizer, "train", int)()
    for i in range(6):
        torch.stack(losses_of(plain, draw(10, 0, 4 * i, 4))).mean().backward()
        optimizer.param_groups[0]["lr"] = lr * (6 - i) / 6
        optimizer.step()
        optimizer.zero_grad()
    getattr(optimizer, "eval", int)()
    assert_moved_alike(model, plain, 5e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": "lionn"}, "Did you mean lion?"),
        ({"optimizer": "ranger", "optimizer_options": {"beta_0": 0.5}}, "not an option of ranger. Did you mean beta0?"),
        ({"optimizer": "ranger", "optimizer_options": {"num_iterations": 1}}, "is settled by train.steps"),
        ({"optimizer": "ranger", "optimizer_options": {"use_softplus": "no"}}, "should be true or false"),
        ({"optimizer": "sgd", "optimizer_options": {"momentum": -1}}, "cannot be set up: Invalid momentum"),
        ({"optimizer": "sgd", "betas": [0.9, 0.9]}, "sgd has no such setting"),
        ({"betas": [0.9]}, "takes 2 of them"),
        ({"optimizer": "dadapt_adam"}, "Set it to 1"),
        ({"optimizer": "sophiah"}, "cannot drive sophiah"),
        ({"optimizer": "alig", "weight_decay": 0.0}, "requires closure"),
        ({"optimizer": "lomo", "weight_decay": 0.0}, "cannot be set up"),
        ({"optimizer": "adafactor"}, "ignores the learning rate"),
    ],
)
def test_an_optimizer_or_an_option_that_would_not_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        require_drivable(train_params(changes))


def test_a_saved_state_can_name_no_class_but_an_optimizers(tmp_path):
    layout = '["object", "subprocess", "Popen", ["dict", []]]'
    save_file({}, tmp_path / "state", metadata={"layout": layout})
    with pytest.raises(TypeError, match="not part of an optimizer"):
        trees.load_tree(tmp_path / "state", [])


@pytest.mark.parametrize(
    ("changes", "values", "slopes", "skipped"),
    [
        ({}, [3, 1.98, 1.95, 1, 0.005], [1] * 5, []),
        ({"loss_floor": 1.5}, [3, 1.98, 1.95, 0, 0], [1, 1, 1, 0, 0], [3, 4]),
        (RELATIVE, [0.52, 0.01, 0, 0, 0.5], [0.5, 0.5, 0, 0, 100], []),
        (RELATIVE | {"relative.margin": 0.1}, [0.6, 0.09, 0.075, 0, 0.5], [0.5, 0.5, 0.5, 0, 100], []),
        (RELATIVE | {"relative.skip_won": True}, [0.52, 0.01, 0, 0, 0.5], [0.5, 0.5, 0, 0, 100], [3]),
        (RELATIVE | {"relative.behind_weight": 3.0}, [1.56, 0.01, 0, 0, 1.5], [1.5, 0.5, 0, 0, 300], []),
        (RELATIVE | {"loss_floor": 0.1}, [0.52, 0.01, 0, 0, 0], [0.5, 0.5, 0, 0, 0], [4]),
    ],
)
def test_objectives_on_worked_examples(changes, values, slopes, skipped):
    terms = objective(
        np.array([3, 1.98, 1.95, 1, 0.005]), np.array([2, 2, 2, 2, 0.0]), np.ones(5), train_params(changes)
    )
    np.testing.assert_allclose([terms.values, terms.slopes], [values, slopes], atol=1e-12)
    assert np.flatnonzero(terms.is_skipped).tolist() == skipped


@pytest.mark.parametrize("route", ["one pack", "small packs", "plain", "recomputed"])
@pytest.mark.parametrize("skip_won", [False, True])
def test_the_relative_gradient_equals_autograd_on_the_formula(route, skip_won):
    model, plain = make_model(), make_model()
    ratios = np.array([0.9, 1.5, 1.01, 1.025, 1.5, 0.8, 1.5, 1.5, 1.005, 2])  # behind, skipped, short, past, ...
    base = plain_losses(plain, SAMPLES) * ratios
    if route == "recomputed":
        recompute_layers(model)
    changes = GRADIENT | RELATIVE | {"relative.skip_won": skip_won, "relative.behind_weight": 3.0}
    ours = learner(model, changes, base, 20 if route == "small packs" else None)
    if route == "plain":
        ours.scorer.route = PlainRoute(model)
    (step,) = run(ours)

    drawn, terms = [], []
    for row in draw(10, 0, 0, 10):
        (loss,) = losses_of(plain, [row])
        drawn.append(row)
        if not (skip_won and loss < 0.97 * base[row]):
            terms.append((loss - 0.98 * base[row]).relu() / base[row] * (3 if loss > base[row] else 1))
        if len(terms) == 4:
            break
    torch.stack(terms).mean().backward()
    torch.optim.SGD(plain.parameters(), lr=1).step()
    assert_moved_alike(model, plain, 1e-4)
    assert (len(drawn) > 4) == skip_won
    expected = {
        "objective": torch.stack(terms).mean().item(),
        "skipped_samples": len(drawn) - 4,
        "behind_samples": (ratios[drawn] < 1).sum(),
        "win_rate": (1 / ratios[drawn] < 0.99).mean(),
        "win_rate_no_margin": (ratios[drawn] > 1).mean(),
        "shortfall": np.maximum(0, 1 / ratios[drawn] - 0.99).mean(),
        "overshoot": np.maximum(0, base[drawn] * (0.99 - 1 / ratios[drawn])).mean(),
    }
    assert {name: step[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("route", ["one pack", "small packs", "plain"])
@pytest.mark.parametrize("has_floor", [False, True])
def test_the_tokens_objective_is_the_mean_over_the_targets_of_the_batch(route, has_floor):
    model, plain = make_model(), make_model()
    losses = plain_losses(plain, SAMPLES)
    floor = float(np.median(losses)) if has_floor else None
    changes = GRADIENT | {"objective": "tokens", "loss_floor": floor}
    ours = learner(model, changes, np.full(10, np.nan), 20 if route == "small packs" else None)
    if route == "plain":
        ours.scorer.route = PlainRoute(model)
    (step,) = run(ours)

    rows = [row for row in draw(10, 0, 0, 10) if losses[row] >= (floor or 0)][:4]
    targets = torch.tensor([SAMPLES[row].targets for row in rows])
    expected = (torch.stack(losses_of(plain, rows)) * targets).sum() / targets.sum()
    expected.backward()
    torch.optim.SGD(plain.parameters(), lr=1).step()
    assert_moved_alike(model, plain, 1e-4)
    assert step["objective"] == pytest.approx(expected.item(), abs=1e-5)
    assert (step["skipped_samples"] > 0) == has_floor
    assert "win_rate" not in step  # with no base losses, it would read as 0


def test_a_batch_that_cannot_be_filled_is_the_mean_of_what_it_has():
    model, plain = make_model(), make_model()
    losses = plain_losses(plain, SAMPLES)
    (step,) = run(learner(model, GRADIENT | {"batch_size": 5, "loss_floor": float(np.sort(losses)[-2:].mean())}))
    losses_of(plain, [losses.argmax()])[0].backward()
    torch.optim.SGD(plain.parameters(), lr=1).step()
    assert (step["batch_size"], step["skipped_samples"]) == (2, 18)
    assert_moved_alike(model, plain, 1e-4)


def test_a_step_ends_and_changes_nothing_when_every_sample_is_skipped():
    model = make_model()
    steps = run(learner(model, RELATIVE | {"relative.skip_won": True, "steps": 2}, np.full(10, 99.0)))
    assert [(step["batch_size"], step["skipped_samples"]) for step in steps] == [(0, 16)] * 2
    assert torch.equal(flat(model), flat(make_model()))


@pytest.mark.parametrize("changes", [{}, RELATIVE])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_gradient_never_reaches_the_weights(changes, poison):
    model = make_model()
    model.model.norm.weight.register_hook(lambda grad: grad * poison)
    assert [step["skipped"] for step in run(learner(model, changes | {"steps": 2}))] == [1, 1]
    assert torch.equal(flat(model), flat(make_model()))


def test_gradient_checkpointing_keeps_fewer_activations():
    def kept(model):
        sizes, ours = [], learner(model, GRADIENT)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            run(ours)
        return sum(sizes)

    model = make_model()
    recompute_layers(model)
    assert kept(model) < kept(make_model()) / 3


def test_running_out_of_memory_lowers_the_budget_and_changes_no_result():
    model, plain = make_model(), make_model()
    run(learner(plain, GRADIENT | {"batch_size": 10}))
    ours, most = learner(model, GRADIENT | {"batch_size": 10}), 2
    route = ours.scorer.route

    def cramped(pack, *rest):
        losses = route(pack, *rest)  # so that half a gradient is left behind
        if len(pack) > most:
            raise torch.OutOfMemoryError
        return losses

    ours.scorer.route = cramped
    run(ours)
    assert ours.scorer.budget < 64
    assert_moved_alike(model, plain, 1e-4)
    most = 0
    with pytest.raises(UserError, match="One sample does not fit"):
        ours.scorer.losses(SAMPLES, "fp32")


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ({"kind": "constant"}, [1, 1, 1, 1, 1, 1]),
        ({"kind": "linear"}, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ({"kind": "linear", "floor": 0.4}, [1, 0.9, 0.8, 0.7, 0.6, 0.5]),
        ({"kind": "linear", "cycles": 2}, [1, 2 / 3, 1 / 3] * 2),
        ({"kind": "cosine"}, [1, 0.9330127, 0.75, 0.5, 0.25, 0.0669873]),
        ({"kind": "cosine", "cycles": 3}, [1, 0.5] * 3),
        ({"kind": "polynomial"}, [1, 25 / 36, 16 / 36, 9 / 36, 4 / 36, 1 / 36]),
        ({"kind": "step", "factor": 0.1}, [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ({"kind": "step", "drops": 1, "cycles": 3}, [1, 0.5] * 3),
    ],
)
def test_schedules_on_worked_examples(schedule, rates):
    params = train_params({"lr": 2.0, "warmup_fraction": 0.375, "schedule": schedule})
    assert [learning_rate(step, 8, params) / 2 for step in range(1, 9)] == pytest.approx([1 / 3, 2 / 3, *rates])


@pytest.mark.parametrize("steps", [1, 2, 7, 100])
@pytest.mark.parametrize("warmup", [0, 0.1, 1])
@pytest.mark.parametrize("kind", ["linear", "cosine", "polynomial", "step"])
def test_a_schedule_peaks_at_lr_and_wastes_no_step(steps, warmup, kind):
    params = train_params({"warmup_fraction": warmup, "lr": 2, "schedule": {"kind": kind, "cycles": 1 + steps % 3}})
    rates = [learning_rate(step, steps, params) for step in range(1, steps + 1)]
    assert max(rates) == 2
    assert min(rates) > 0


def test_the_batch_grows_in_a_line():
    steps = run(learner(make_model(), {"steps": 4, "batch_size": 2, "final_batch_size": 8}))
    assert [step["batch_size"] for step in steps] == [2, 4, 6, 8]


@pytest.mark.parametrize("seed", range(20))
def test_epochs_give_the_fewest_steps_that_cover_them(seed):
    first, final, samples = np.random.default_rng(seed).integers(1, [20, 40, 500]).tolist()
    params = train_params({"epochs": 2.5, "batch_size": first, "final_batch_size": final})
    steps = planned_steps(samples, params)
    held = [sum(batch_size(step, count, params) for step in range(1, count + 1)) for count in (steps - 1, steps)]
    assert held[0] < 2.5 * samples <= held[1]


def test_each_epoch_holds_every_sample_once_in_an_order_that_the_seed_decides():
    rows = list(draw(10, 0, 0, 20))
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10] not in (rows[10:], list(draw(10, 1, 0, 10)))
    assert list(draw(10, 0, 7, 6)) == rows[7:13]


def test_small_updates_move_a_weight_that_was_saved_in_bf16(tmp_path):
    saved = make_model().bfloat16()
    torch.nn.init.ones_(saved.model.norm.weight)
    model = load_model("tiny", save_model(tmp_path, saved), torch.device("cpu"))
    weight, driver = model.model.norm.weight, learner(model).driver
    for number in range(100):
        weight.grad = torch.ones_like(weight)
        driver.step(number, 1e-5)
    assert 1 - weight[0].item() == pytest.approx(0.001, rel=0.01)
