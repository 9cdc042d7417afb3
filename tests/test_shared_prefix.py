import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from codiq_rl.training.shared_prefix import (
    Tree,
    forward,
    plan_micro_batches,
    response_log_probs,
    tree_attention,
    unsupported,
)
from codiq_rl.training.shared_prefix.attention import attend
from codiq_rl.training.shared_prefix.tree import MIN_SHARED
from tests.tiny import random_model

ROOT = Path(__file__).parents[1]

pieces = st.lists(st.sampled_from([[1] * 20, [2, 3] * 9, [4], [5, 1], [6] * 35]), min_size=1, max_size=4)
tokens = pieces.map(lambda parts: [token for part in parts for token in part])
samples = st.lists(st.tuples(tokens, tokens), min_size=1, max_size=6)


@given(st.lists(tokens, min_size=1, max_size=12))
def test_each_token_sees_exactly_its_own_sequence(sequences):
    tree = Tree(sequences)
    seen_until = {place: node.subtree_end for node in tree.nodes for place in range(node.start, node.end)}
    for sequence, places in zip(sequences, tree.places, strict=True):
        assert [tree.tokens[place] for place in places] == sequence
        assert [tree.positions[place] for place in places] == list(range(len(sequence)))
        assert [j for j in range(places[-1] + 1) if places[-1] < seen_until[j]] == places


def test_the_library_and_each_prompt_are_packed_once():
    sequences = [[1] * 768 + [group] * 256 + [sample] * 128 for group in (2, 3) for sample in range(10, 18)]
    assert len(Tree(sequences).tokens) == 768 + 2 * 256 + 16 * 128
    assert plan_micro_batches(sequences, 2560) == [list(range(8)), list(range(8, 16))]


@given(st.lists(tokens, min_size=1, max_size=12), st.integers(MIN_SHARED, 300))
def test_micro_batches_hold_every_row_once_within_the_limit(sequences, limit):
    plan = plan_micro_batches(sequences, limit)
    assert sorted(row for rows in plan for row in rows) == list(range(len(sequences)))
    assert all(len(rows) == 1 or len(Tree([sequences[row] for row in rows]).tokens) <= limit for rows in plan)


def assert_same_as_one_by_one(model, pairs, temperature, tolerance, fused=False):
    reference, expected = copy.deepcopy(model).float(), []
    for prompt, response in pairs:
        ids = torch.tensor([prompt + response], device=model.device)
        tempered = torch.distributions.Categorical(logits=reference(ids).logits[0, len(prompt) - 1 : -1] / temperature)
        expected.append(torch.stack([tempered.log_prob(ids[0, len(prompt) :]), tempered.entropy()]))
    expected = torch.cat(expected, dim=1)
    weights = torch.randn_like(expected)
    (expected * weights).sum().backward()

    with tree_attention(model):
        sequences, lengths = [p + r for p, r in pairs], [len(r) for _, r in pairs]
        actual = torch.stack(response_log_probs(model, sequences, lengths, model.device, temperature, True, fused))
        (actual * weights).sum().backward()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= tolerance * (theirs.grad.norm() + 1)


@settings(max_examples=25)
@given(samples, st.sampled_from(["llama", "qwen3"]), st.booleans(), st.sampled_from([1.0, 0.7]))
def test_results_and_gradients_are_those_of_separate_sequences(pairs, architecture, checkpointing, temperature):
    model = random_model(architecture).train()
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_same_as_one_by_one(model, pairs, temperature, 5e-5)


def long_pairs():
    generator = torch.Generator().manual_seed(0)
    library, *prompts = (torch.randint(64, [n], generator=generator).tolist() for n in (700, 300, 41))
    return [(library + p, torch.randint(64, [n], generator=generator).tolist()) for p in prompts for n in (1, 90, 600)]


@pytest.mark.parametrize("fused", [False, True])
def test_sequences_longer_than_the_kernels_blocks(fused, monkeypatch):
    monkeypatch.setattr(forward, "FUSED_ROWS", 500)
    assert_same_as_one_by_one(random_model(tie_word_embeddings=False).train(), long_pairs(), 1.0, 5e-5, fused)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_kernel():
    model = random_model(head_dim=64, initializer_range=0.1).to("cuda", torch.bfloat16)
    assert_same_as_one_by_one(model.train(), long_pairs(), 1.0, 0.05, fused=True)


def test_the_gpu_kernels_take_our_arguments():
    """On the meta device they check their arguments and give results of the right shapes, but compute nothing."""
    tree = Tree([prompt + response for prompt, response in long_pairs()])
    shapes = [(1, heads, len(tree.tokens), 64) for heads in (4, 2, 2)]
    inputs = [torch.empty(shape, device="meta", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    gradients = torch.autograd.grad(attend(tree.nodes, *inputs, 0.125).sum(), inputs)
    assert [gradient.shape for gradient in gradients] == shapes


def test_sixteen_thousand_tokens_need_no_dense_mask():
    tree = Tree([[1] * 6000 + [sample] * 1250 for sample in range(2, 10)])
    query = torch.randn(1, 1, 16000, 8, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        attend(tree.nodes, query, query, query, 1.0).sum().backward()
    assert max(event.cpu_memory_usage for event in profile.events()) < 16000**2 / 50


def test_models_that_would_differ_are_named():
    assert unsupported(random_model("qwen3").config) is None
    assert "mistral" in unsupported(random_model("mistral").config)
    assert "dropout" in unsupported(random_model("llama", attention_dropout=0.1).config)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_engine_matches_verls_stock_engine(tiny_model, tmp_path, ranks):
    def start(rank):
        environment = os.environ | {"RANK": str(rank), "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "tests.engine_rank", tiny_model, tmp_path / "store"]
        return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    workers = [start(rank) for rank in range(ranks)]
    try:
        for worker in workers:
            printed = worker.communicate(timeout=300)[0].decode()
            assert worker.returncode == 0 and printed.count("matched") == 30, printed[-4000:]
    finally:
        for worker in workers:
            worker.kill()
