"""The result does not depend on the number of processes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from imports import REPO
from safetensors.torch import load_file
from team_cases import CASES
from train_stage import flat, load

from stages.runtime.tracking import track
from stages.scoring.engine.shares import deal

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, script = tmp_path_factory.mktemp("team"), REPO / "tests" / "team_cases.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        with track("check", {}):
            pass
    for words in (
        [script, root / "one"],
        [*TORCHRUN, script, root / "replicas"],
        [*TORCHRUN, script, root / "shards", "1"],
    ):
        environment = os.environ | {"PYTHONPATH": str(REPO), "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([sys.executable, *words], cwd=root, env=environment, check=True, timeout=600)
    return root


def metrics(folder):
    return json.loads((folder / "metrics/train.json").read_text()) | {"tokens_per_second": 0}


@pytest.mark.parametrize("layout", ["replicas", "shards"])
@pytest.mark.parametrize("case", CASES)
def test_two_processes_match_one(root, case, layout):
    one, two = root / "one" / case, root / layout / case
    assert metrics(two) == pytest.approx(metrics(one), abs=1e-3 if "rounded" in case else 1e-5)
    files = [sorted(file.relative_to(each) for file in (each / "outputs").rglob("*")) for each in (one, two)]
    assert files[0] == files[1]
    for file in files[0]:
        if file.suffix == ".safetensors" and not ("rounded" in case and file.parent.name == "model"):
            torch.testing.assert_close(load_file(two / file), load_file(one / file), rtol=0, atol=1e-5)
        if file.name in ("config.json", "trained_on.npy"):
            assert (two / file).read_bytes() == (one / file).read_bytes()
    last = max((two / "outputs/checkpoints").iterdir())
    assert (flat(load(last)) - flat(load(two / "tiny"))).abs().max() > 1e-3


def test_those_cases_met_what_they_are_named_for(root):
    found = {case: metrics(root / "shards" / case) for case in CASES}
    assert found["the relative objective"]["skipped_samples"] > 0
    assert 0 < found["revert and remerge"]["reverts"] < 6
    assert found["early stopping"]["stopped_by_patience"]
    assert found["a time limit"]["steps"] == 1


@pytest.mark.parametrize("seed", range(20))
def test_shares_hold_every_sample_once_and_differ_by_less_than_the_longest(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 2000, size=random.integers(1, 40)).tolist()
    shares = deal(lengths, int(random.integers(1, 9)))
    assert sorted(i for share in shares for i in share) == list(range(len(lengths)))
    assert np.ptp([sum(lengths[i] for i in share) for share in shares]) <= max(lengths)
