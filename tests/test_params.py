"""Params are checked, and mean what they mean to DVC."""

import pytest
from dvc.utils.serialize import load_yaml
from imports import REPO
from project import default_params, with_changes

from stages.check import AllParams
from stages.runtime.errors import UserError
from stages.runtime.params import read_params


def error_for(params):
    with pytest.raises(UserError) as caught:
        AllParams.parse(params)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("path", "value", "fix"),
    [
        ("train.lr", "fast", "valid number"),
        ("train.lr", "1e-4", "without quotes"),
        ("lr", 0.1, "Did you mean train.lr?"),
        ("margn", 0.1, "Did you mean margin?"),
        ("train.lr", 0, "greater than 0"),
        ("train.lr", float("nan"), "finite"),
        ("train.lr", None, "is null"),
        ("train.steps", 2.5, "valid integer"),
        ("train.steps", True, "valid integer"),
        ("train.batch_size", 0, "greater than or equal to 1"),
        ("train.schedule.cycles", 0, "greater than or equal to 1"),
        ("train.metric", "wins", "'win_rate'"),
        ("train.momentum", 0.9, "is not a param"),
        ("train.nodes", 2, "Set train.rendezvous"),
        ("train.rendezvous", "10.0.0.1", "a free port"),
        ("train", 3, "section"),
        ("margin", 1, "less than 1"),
        ("device", "gpu", "use auto, cpu, cuda"),
        ("model.start", "", "at least 1 character"),
        ("fetch.source", "files", "fetch.paths is empty"),
        ("fetch.paths", ["a.jsonl"], "Set fetch.source to files"),
        ("fetch.source", "hub", "fetch.hub.name is null"),
        ("fetch.hub.name", "a/b", "Set fetch.source to hub"),
        ("fetch.refusals_file", "a", "Set fetch.drop_refusals to true"),
        ("fetch.cortex.project", "cortex", "entity/project"),
        ("fetch.cortex.step", 3, "Did you mean fetch.cortex.steps?"),
        ("snapshot.near_threshold", 80, "less than or equal to 1"),
        ("snapshot.test_fraction", 0.95, "nothing to train on"),
    ],
)
def test_a_bad_value_gives_one_line_with_its_path_and_the_fix(path, value, fix):
    message = error_for(with_changes(default_params(), {path: value}))
    assert path in message
    assert fix in message


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"train.privacy.epsilon": 8}, "train.processes would void the privacy guarantee"),
        ({"train.shard": True, "train.optimizer": "shampoo"}, "set train.shard to false"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        (
            {"train.shard": True, "benchmark.suites": {"a": {"kind": "generation", "path": "a", "in_training": 4}}},
            "Remove benchmark.suites.a.in_training",
        ),
    ],
)
def test_what_several_processes_cannot_do_exactly_is_refused_for_them_alone(changes, fix):
    params = with_changes(default_params(), changes)
    AllParams.parse(params).require_spreadable()
    with pytest.raises(UserError, match=fix):
        AllParams.parse(with_changes(params, {"train.processes": 2})).require_spreadable()


@pytest.mark.parametrize("change", [{"train.objective": "tokens"}, {"train.compile": True}])
def test_what_clipping_cannot_work_with_is_refused(change):
    assert next(iter(change)) in error_for(with_changes(default_params(), {"train.privacy.epsilon": 8} | change))


def test_a_misspelt_key_gets_the_right_one_whether_or_not_that_is_there_too():
    params = with_changes(default_params(), {"train.batchsize": 4})
    assert "train.batchsize is not a param. Did you mean train.batch_size?" in error_for(params)
    del params["train"]["batch_size"]
    assert "train.batchsize is not a param. Did you mean train.batch_size?" in error_for(params)
    del params["train"]["batchsize"]
    assert "train.batch_size is missing" in error_for(params)


def test_the_params_of_the_first_release_still_work_and_mean_todays_defaults():
    first = load_yaml(REPO / "tests" / "first_release" / "params.yaml")
    assert AllParams.parse(first) == AllParams.parse(default_params())


def test_params_that_have_no_effect_are_named():
    changes = {"relative.skip_won": True, "schedule.power": 3.0, "schedule.floor": 0.1, "remerge.new_share": 0.5}
    params = with_changes(default_params(), {f"train.{name}": value for name, value in changes.items()})
    assert AllParams.parse(params).train.idle() == [f"train.{name}" for name in changes if name != "schedule.floor"]
    assert "Set train.lora.rank" in error_for(with_changes(params, {"train.lora.alpha": 8}))


def test_a_stage_sees_the_values_that_dvc_sees(here):
    (here / "params.yaml").write_bytes(b"\xef\xbb\xbfa: 1e-5\r\nb: 3e-05\r\nc: no\r\nd: 010\r\n")
    assert read_params() == load_yaml("params.yaml") == {"a": 0.00001, "b": 0.00003, "c": "no", "d": 10}


def test_a_whole_float_is_a_count():
    assert repr(AllParams.parse(with_changes(default_params(), {"train.steps": 1e3})).train.steps) == "1000"


def test_broken_yaml_names_its_line(here):
    (here / "params.yaml").write_text("a: 1\na: 2\n")
    with pytest.raises(UserError, match="line 2"):
        read_params()


def test_every_param_is_documented():
    manual = (REPO / "docs" / "params.md").read_text()
    assert [name for name in AllParams.parse(default_params()).dotted() if f"`{name}`" not in manual] == []
