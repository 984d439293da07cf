"""The fast path against the reference, in losses and gradients."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import VOCABULARY, encoded, make_model, random_samples

from benchmarks.reference import reference_loss
from stages.runtime.errors import UserError
from stages.scoring.engine import attention, head, layers, packs
from stages.scoring.engine.routes import PackedRoute
from stages.scoring.engine.scorer import Scorer

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_experts_per_tok": 2, **GROUPED}
PACKED = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1},
    "qwen3": GROUPED,
    # Wider than the probe's samples, so only asking the model for its mask gets this right.
    "mistral": GROUPED | {"sliding_window": 16},
    "gemma2": GROUPED | {"sliding_window": 5, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.2},
    "gemma3_text": GROUPED | {"sliding_window": 5, "final_logit_softcapping": 30.0},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.5},
    "phi": {},  # its head has a bias
    "olmo2": {},
    "mixtral": EXPERTS | {"num_local_experts": 3},
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
PLAIN = {
    "mamba": {"state_size": 4},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},  # attention that packs, beside a layer that leaks
    "bloom": {},
    "gpt_oss": EXPERTS | {"num_local_experts": 3},  # attention sinks
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 20},
}


def gradient(model):
    parts = [(weight.grad if weight.grad is not None else weight * 0).flatten() for weight in model.parameters()]
    model.zero_grad()
    return torch.cat(parts).detach()


def reference(model, samples):
    losses = torch.stack([reference_loss(model, sample.tokens, sample.is_target) for sample in samples])
    losses.mean().backward()
    return losses.detach().cpu().numpy(), gradient(model)


def assert_equals_reference(model, samples, budget=None, precision="fp32", tolerance=1e-4):
    expected_losses, expected_gradient = reference(model, samples)
    scorer = Scorer("tiny", model, samples, budget)
    np.testing.assert_allclose(scorer.losses(samples, precision), expected_losses, rtol=0, atol=tolerance)
    np.testing.assert_allclose(scorer.backward(samples, precision), expected_losses, rtol=0, atol=tolerance)
    assert (gradient(model) - expected_gradient).norm() < tolerance * expected_gradient.norm()
    return scorer


@pytest.mark.parametrize("budget", [40, 1000])
@pytest.mark.parametrize("kind", PACKED)
def test_the_fast_path_equals_the_reference(kind, budget):
    assert assert_equals_reference(make_model(kind, **PACKED[kind]), random_samples(1), budget).is_packed


@pytest.mark.parametrize("kind", PLAIN)
def test_a_model_that_packs_would_change_gets_the_exact_slow_path(kind, capsys):
    assert not assert_equals_reference(make_model(kind, **PLAIN[kind]), random_samples(1)).is_packed
    assert "slower exact path" in capsys.readouterr().err


def test_an_unknown_change_to_large_logits_gets_the_exact_slow_path():
    model = make_model()
    model.register_forward_hook(lambda _, __, output: setattr(output, "logits", output.logits.clamp(max=50)))
    assert not Scorer("tiny", model, random_samples(0)).is_packed


@pytest.mark.parametrize("seed", range(12))
def test_any_batch_budget_and_head_chunking_equal_the_reference(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(head, "CPU_TILE", int(random.integers(30, VOCABULARY)))
    monkeypatch.setattr(head, "CHUNK_LOGITS", VOCABULARY * int(random.integers(1, 30)))
    monkeypatch.setattr(layers, "ONEDNN", seed % 2 and torch.backends.mkldnn.is_available())
    kind = ("llama", "gemma2", "phi")[seed % 3]
    samples = random_samples(seed, int(random.integers(1, 9)))
    samples.append(samples[0])  # a small training split repeats within a batch
    scorer = assert_equals_reference(make_model(kind, seed, **PACKED[kind]), samples, int(random.integers(1, 150)))
    assert scorer.is_packed


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2"])
def test_attention_by_blocks_of_queries_equals_the_reference_whether_kept_or_recomputed(kind, monkeypatch):
    monkeypatch.setattr(attention, "QUERY_BLOCK", 5)
    monkeypatch.setattr(attention, "KEPT_KEYS", 20)
    precision, tolerance = ("fp32", 1e-4) if kind == "gemma2" else ("bf16", 0.05)  # a cap takes that way in fp32 too
    assert assert_equals_reference(
        make_model(kind, **PACKED[kind]), random_samples(2), None, precision, tolerance
    ).is_packed


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2", "olmo2"])
def test_bf16_stays_near_the_reference(kind):
    assert_equals_reference(make_model(kind, **PACKED[kind]), random_samples(2), precision="bf16", tolerance=0.05)


def test_frozen_weights_get_no_gradient():
    model = make_model()
    model.lm_head.requires_grad_(False)
    model.model.embed_tokens.requires_grad_(False)
    assert_equals_reference(model, random_samples(3))


@pytest.mark.parametrize("budget", [1, 50, 1000])
def test_samples_weigh_the_same_however_the_batch_is_cut(budget):
    """With its weights at 0, this model predicts its head's bias: loss 1 on token 5 and loss 3 on token 6."""
    model = make_model("phi")
    rest = (1 - math.exp(-1) - math.exp(-3)) / (VOCABULARY - 2)
    with torch.no_grad():
        model.lm_head.weight.zero_()
        model.lm_head.bias.fill_(math.log(rest))[5:7] = torch.tensor([-1.0, -3.0])
    samples = [encoded([1], [5] * 10), encoded([1], [6] * 100)]
    losses = Scorer("tiny", model, samples, budget).backward(samples, "fp32")
    assert losses == pytest.approx([1, 3], abs=1e-5)
    assert losses.mean() == pytest.approx(2.0, abs=1e-5)
    assert model.lm_head.bias.grad[5:7].tolist() == pytest.approx([math.exp(-1) - 0.5, math.exp(-3) - 0.5], abs=1e-5)


def test_the_targets_are_the_response():
    pack = packs.build([encoded([1, 2, 3], [4, 5])], torch.device("cpu"))
    assert pack.targets.tolist() == [4, 5]
    assert pack.tokens[pack.predictors].tolist() == [3, 4]


def test_a_pack_holds_the_shared_prefix_once_and_no_padding():
    pack = packs.build([encoded([7, 8, 9, 1], [4, 5]), encoded([7, 8, 9, 2, 3], [6])], torch.device("cpu"))
    assert pack.tokens.tolist() == [7, 8, 9, 1, 4, 2, 3]
    assert pack.positions.tolist() == [0, 1, 2, 3, 4, 3, 4]


@pytest.mark.parametrize("seed", range(20))
def test_packs_hold_every_sample_once_within_the_budget(seed):
    samples, budget = random_samples(seed, 30), 10 + 7 * seed
    groups = list(packs.group(samples, budget))
    assert sorted(i for members in groups for i in members) == list(range(30))
    for members in groups:
        assert len(members) == 1 or len(packs.build([samples[i] for i in members], "cpu").tokens) <= budget


def test_a_sample_packed_after_another_has_its_own_loss():
    model = make_model(use_cache=True)
    first, second = encoded([1, 2], [3] * 30), encoded([9], [4, 5])
    together = PackedRoute(model, varlen=False)([first, second], torch.float32).losses[30:].mean()
    assert together.item() == pytest.approx(reference_loss(model, second.tokens, second.is_target).item(), abs=1e-5)


def test_a_non_finite_sample_does_not_spoil_its_neighbours():
    model = make_model()
    samples = [encoded([1, 2], [3, 4]), encoded([1, 7], [3, 4])]
    scorer = Scorer("tiny", model, samples)
    with torch.no_grad():
        model.model.embed_tokens.weight[7] = math.nan
    assert np.isfinite(scorer.losses(samples, "fp32")).tolist() == [True, False]


def test_scoring_leaves_an_ordinary_model():
    model, tokens = make_model(), torch.tensor([[5, 6, 7]])
    before = model.generate(tokens, max_new_tokens=5, do_sample=False)
    Scorer("tiny", model, random_samples(0)).backward(random_samples(0), "fp32")
    assert torch.equal(model.generate(tokens, max_new_tokens=5, do_sample=False), before)


def test_a_model_that_can_read_its_answers_is_refused():
    with pytest.raises(UserError, match="causal"):
        Scorer("tiny", make_model("bert"), random_samples(0))


def test_a_token_beyond_the_embeddings_is_refused():
    with pytest.raises(UserError, match="400 embeddings"):
        Scorer("tiny", make_model(), [encoded([1], [VOCABULARY])])


@pytest.mark.parametrize("prefix", [0, 3])
def test_the_layout_for_the_gpu_kernel_gives_the_same_attention(prefix, monkeypatch):
    """The kernel is replaced by what its documentation says that it computes."""

    def kernel(q, k, v, q_offsets, k_offsets, *_, scale, **__):
        outputs = []
        q_sizes, k_sizes = q_offsets.diff().tolist(), k_offsets.diff().tolist()
        for parts in zip(q.split(q_sizes), k.split(k_sizes), v.split(k_sizes), strict=True):
            mask = torch.ones(len(parts[0]), len(parts[1]), dtype=torch.bool).tril(len(parts[1]) - len(parts[0]))
            heads_first = [part.transpose(0, 1) for part in parts]
            outputs.append(F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True))
        return torch.cat(outputs, 1).transpose(0, 1)

    monkeypatch.setattr(attention, "varlen_attn", kernel)
    torch.manual_seed(0)
    pack = SimpleNamespace(prefix=prefix, lengths=[4, 1, 6])
    q, k, v = (torch.randn(1, heads, prefix + 11, 8) for heads in (4, 2, 2))
    causal = attention.Visibility(attention.causal_mask_function)
    one, each = (attention.packed_attention(None, q, k, v, causal, pack=pack, varlen=flag)[0] for flag in (True, False))
    torch.testing.assert_close(one, each)
