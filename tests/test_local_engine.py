import asyncio
import os
import random
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from codiq_rl.config import Role
from codiq_rl.errors import CodiqError, ContextOverflow
from codiq_rl.llm import Model, weights
from codiq_rl.llm.hardware import has_int8_kernels
from codiq_rl.llm.local import LocalEngine, drafts, int8, network
from codiq_rl.llm.local.batcher import Batcher, Generation
from codiq_rl.llm.local.network import ARCHITECTURES, Network
from codiq_rl.llm.local.prefix_cache import PrefixCache
from tests.tiny import random_model, save_tiny_model

pytestmark = pytest.mark.anyio
needs_int8 = pytest.mark.skipif(not has_int8_kernels(), reason="int8 takes an x86 processor with AVX2")
ASK = [{"role": "user", "content": "What is the sum of prime numbers below 9?"}]


async def started(folder, **role):
    engine = LocalEngine(Role(model=str(folder), device="cpu", **{"dtype": "float32"} | role))
    await engine.start()
    return engine


def assert_matches(reference, generation):
    """The tokens are the reference's greedy ones, with its log-probabilities."""
    with torch.no_grad():
        logits = reference(torch.tensor([generation.prompt + generation.tokens[:-1]])).logits[0]
    best = logits[len(generation.prompt) - 1 :].log_softmax(-1).max(-1)
    assert generation.tokens == best.indices.tolist()
    assert generation.log_probs == pytest.approx(best.values.tolist(), abs=1e-4)


@pytest.fixture(scope="module")
def pair(tiny_model):
    return Network(str(tiny_model), "cpu", "float32"), AutoModelForCausalLM.from_pretrained(tiny_model)


prompts = st.lists(st.sampled_from([[5] * 40, [6, 7] * 6, [8], [9, 5]]), min_size=1, max_size=4).map(
    lambda parts: [token for part in parts for token in part]
)


@settings(max_examples=25)
@given(
    requests=st.lists(st.tuples(prompts, st.integers(1, 45), st.integers(0, 12)), min_size=1, max_size=7),
    rows=st.integers(1, 6),
    capacity=st.sampled_from([4, 200, 5000]),
)
def test_any_mix_of_arrivals_gives_each_request_its_own_greedy_output(pair, requests, rows, capacity):
    net, reference = pair
    batcher = Batcher(net, rows, capacity * net.bytes_per_token)
    generations, ended = [], []
    for prompt, length, steps_until_next in requests:
        earlier = ended[-1].prompt + ended[-1].tokens if ended and length % 2 else []
        generations.append(Generation(earlier + prompt, length))
        batcher.waiting.append(generations[-1])
        for _ in range(steps_until_next):
            ended += batcher.step()
    while batcher.waiting or batcher.running:
        ended += batcher.step()
        assert len(batcher.running) <= rows and batcher.prefixes.size <= capacity
    assert Counter(ended) == Counter(generations)
    for generation in generations:
        assert len(generation.tokens) == generation.max_tokens
        assert_matches(reference, generation)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("auto", 0.25)])
async def test_the_engine_on_a_gpu(tiny_model, pair, dtype, tolerance):
    engine, reference = LocalEngine(Role(model=str(tiny_model), dtype=dtype, concurrency=3)), pair[1]
    await engine.start()
    asked = [Generation([5] * 40 + [6, 7] * n, 40 + n, temperature=1, rng=random.Random(n)) for n in (1, 1, 9, 30, 2)]
    asked += [Generation([5] * 40 + [8], 60), Generation([9, 5], 1)]
    for done in await asyncio.gather(*map(engine.run, asked)):
        logits = reference(torch.tensor([done.prompt + done.tokens[:-1]])).logits[0, len(done.prompt) - 1 :]
        expected = torch.distributions.Categorical(logits=logits).log_prob(torch.tensor(done.tokens))
        assert done.log_probs == pytest.approx(expected.tolist(), abs=tolerance)
    assert (await engine.batcher()).network.device.type == "cuda"

    (states,) = await engine.states([5, 6, 7, 8], [1])
    expected = reference(torch.tensor([[5, 6, 7, 8]]), output_hidden_states=True).hidden_states[1][0]
    assert (states - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("temperature", [0, 0.02, 1])
def test_drafts_save_steps_and_change_no_token(pair, temperature, monkeypatch):
    def write():
        batcher, steps = Batcher(pair[0], 4, 1e8), 0
        asked = [([5, 6, 7] * n, 60 + n, random.Random(n)) for n in (3, 3, 4, 9)]
        generations = [Generation(prompt, length, temperature, top_k=2, rng=rng) for prompt, length, rng in asked]
        batcher.waiting += generations
        while batcher.waiting or batcher.running:
            batcher.step()
            steps += 1
        return generations, steps

    drafted, fewer = write()
    monkeypatch.setattr(drafts, "LONGEST_DRAFT", 0)
    plain, steps = write()
    assert fewer < steps
    for one, other in zip(drafted, plain, strict=True):
        assert one.tokens == other.tokens
        assert one.log_probs == pytest.approx(other.log_probs, abs=1e-3)


def test_one_long_draft_does_not_pad_a_whole_batch():
    assert drafts.evened([[1, 2, 3], [4], [], [], []]) == [[1], [4], [], [], []]
    assert drafts.evened([[1, 2, 3], []]) == [[1, 2, 3], []]
    assert drafts.evened([]) == []


def test_a_reply_ends_at_an_end_token_in_the_middle_of_a_draft(pair):
    batcher = Batcher(pair[0], 1, 1e8)

    def write(**ending):
        batcher.waiting.append(generation := Generation([5, 6, 7], 30, 1.0, rng=random.Random(0), **ending))
        while not batcher.step():
            pass
        return generation.tokens

    whole = [write() for _ in range(4)][-1]
    for end in whole[1:12]:
        assert write(end_tokens=[end]) == whole[: whole.index(end) + 1]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), max_size=25), st.integers(1, 30))
def test_the_prefix_cache_returns_what_was_stored_and_stays_bounded(sequences, capacity):
    def stamp(tokens):
        return torch.tensor([[hash(tuple(tokens[: i + 1]))] for i in range(len(tokens))])

    cache = PrefixCache(capacity)
    for tokens in sequences:
        if pieces := cache.find(tokens):
            found = torch.cat(pieces)
            assert found.equal(stamp(tokens)[: len(found)])
        cache.add(tokens, stamp(tokens))
        assert cache.size <= capacity
    cache.clear()
    assert not any(map(cache.find, sequences))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
async def test_each_architecture_matches_transformers(architecture, tmp_path):
    extra = {"qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}}
    save_tiny_model(tmp_path, architecture, num_hidden_layers=4, **extra.get(architecture, {}))
    engine = await started(tmp_path)
    done = await asyncio.gather(*(engine.run(Generation([3, 4, 5] * 5 + [n] * n, 6)) for n in (7, 9)))
    for generation in done:
        assert_matches(AutoModelForCausalLM.from_pretrained(tmp_path), generation)


async def test_another_architecture_is_refused(tmp_path):
    with pytest.raises(CodiqError, match="url"):
        await (await started(save_tiny_model(tmp_path, "gemma2"))).batcher()


async def test_a_shared_prefix_is_read_once_across_requests_and_rounds(tiny_model):
    engine = await started(tiny_model)
    library = list(range(10, 210))
    first = await asyncio.gather(*(engine.run(Generation([*library, n], 10)) for n in range(3, 9)))
    await asyncio.gather(*(engine.run(Generation([*g.prompt, *g.tokens, 4], 2)) for g in first))
    assert (await engine.batcher()).tokens_read == 200 + 6 + 6 * 2


async def test_new_weights_replace_the_old_ones_and_their_prefixes(tiny_model):
    engine = await started(tiny_model)
    await engine.run(Generation([5, 6, 7] * 9, 5))
    other = random_model(vocab_size=len(engine.format.tokenizer), seed=1)
    await engine.load_weights(other.state_dict().items())
    assert_matches(other, await engine.run(Generation([5, 6, 7] * 9, 5)))
    await engine.unload_weights()
    assert not hasattr((await engine.batcher()).network.model.lm_head, "packed")
    await engine.load_weights(other.state_dict().items())
    assert_matches(other, await engine.run(Generation([5, 6, 7] * 9, 5)))
    with pytest.raises(KeyError, match="lack"):
        await engine.load_weights(list(other.state_dict().items())[1:])


async def test_large_models_keep_narrow_weights_where_bfloat16_is_slow(tiny_model, tmp_path, monkeypatch):
    save_tiny_model(tmp_path)
    reference = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.bfloat16)
    (tmp_path / "model.safetensors").unlink()
    reference.save_pretrained(tmp_path, max_shard_size="20KB")
    monkeypatch.setattr(network, "fast_dtype", lambda device: "float32")
    monkeypatch.setattr(network, "_LARGE", 0)
    engine = await started(tmp_path, dtype="auto")
    assert (await engine.batcher()).network.model.lm_head.packed.dtype == torch.bfloat16
    assert_matches(reference.float(), await engine.run(Generation([5, 6, 7], 5)))


@needs_int8
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if "moe" not in name])
async def test_int8_follows_transformers_for_each_architecture(architecture, dtype, tmp_path):
    save_tiny_model(tmp_path, architecture)
    reference = random_model(architecture, 400, num_hidden_layers=4, initializer_range=0.1, attention_bias=True)
    for name, parameter in reference.named_parameters():
        if "norm" in name or "bias" in name:  # They start as ones and zeros, which would hide their absence.
            parameter.data += 0.3 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    engine = await started(tmp_path, quantize="int8", dtype=dtype)
    for done in await asyncio.gather(*(engine.run(Generation([3, 4, 5] * 5 + [n] * n, 12)) for n in (7, 9))):
        logits = reference(torch.tensor([done.prompt + done.tokens[:-1]])).logits[0, len(done.prompt) - 1 :]
        expected = logits.log_softmax(-1)[range(12), done.tokens]
        assert done.log_probs == pytest.approx(expected.tolist(), abs=0.06)


@needs_int8
def test_an_int8_product_bears_outliers_and_each_token_stands_alone():
    torch.manual_seed(0)
    weight, x = torch.randn(96, 1024), torch.randn(6, 1024)
    weight[0], weight[:, 7], x[:, 7] = 0, 0, 60
    x[1] *= 1e4
    x[2] = 0
    linear, exact = int8.Int8Linear([weight], [None]), x @ weight.T
    assert ((linear(x) - exact).norm(dim=1) <= 0.05 * exact.norm(dim=1)).all()
    torch.testing.assert_close(linear(x[3:4]), linear(x)[3:4])
    x[4, 0] = torch.nan
    assert linear(x).isnan().all(1).tolist() == [False, False, False, False, True, False]


@needs_int8
@pytest.mark.slow
def test_int8_holds_on_a_processor_with_only_avx2():
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    program = """
import torch
from codiq_rl.llm.hardware import fast_dtype
from codiq_rl.llm.local.int8 import Int8Linear
assert fast_dtype("cpu") == "float32"
spike = torch.eye(64)[:1].repeat(64, 1)  # Turned, it is a run of the largest weights and activations.
torch.testing.assert_close(Int8Linear([spike], [None])(spike), torch.ones(64, 64))
"""
    subprocess.run([sys.executable, "-c", program], env=capped, check=True)


@needs_int8
@pytest.mark.parametrize(
    ("large", "role", "quantized"),
    [
        (True, {}, True),
        (True, {"quantize": "none"}, False),
        (True, {"dtype": "bfloat16"}, False),
        (False, {}, False),
        (False, {"quantize": "int8"}, True),
    ],
)
async def test_large_models_default_to_int8_and_settings_say_so(tiny_model, monkeypatch, large, role, quantized):
    if large:
        monkeypatch.setattr(int8, "LARGE", 0)
    engine = await started(tiny_model, **{"dtype": "auto"} | role)
    pinned = Model("solver", engine.role, engine).settings["weights"]
    assert pinned == weights.identity(str(tiny_model)) + ("+int8" if quantized else "")
    assert isinstance((await engine.batcher()).network.model.lm_head, int8.Int8Linear) == quantized


async def test_int8_is_refused_where_it_cannot_run(tiny_model):
    with pytest.raises(CodiqError, match="quantize=int8"):
        await LocalEngine(Role(model=str(tiny_model), device="cuda", quantize="int8")).start()


@pytest.mark.parametrize("top_p", [1.0, 0.5])
async def test_samples_follow_the_tempered_distribution(tiny_model, pair, top_p):
    engine = await started(tiny_model)
    evenly = SimpleNamespace(random=iter((i + 0.5) / 400 for i in range(400)).__next__)
    draws = [Generation([5, 6], 1, temperature=0.3, top_p=top_p, rng=evenly) for _ in range(400)]
    counts = Counter(g.tokens[0] for g in await asyncio.gather(*map(engine.run, draws)))
    expected, order = (pair[1](torch.tensor([[5, 6]])).logits[0, -1] / 0.3).softmax(-1).sort(descending=True)
    expected = expected * (expected.cumsum(0) - expected < top_p)
    observed = torch.tensor([counts[token] / 400 for token in order.tolist()])
    torch.testing.assert_close(observed, expected / expected.sum(), atol=0.003, rtol=0)


async def test_a_seeded_reply_does_not_depend_on_its_neighbours(tiny_model):
    engine = await started(tiny_model, max_tokens=12)
    model = Model("generator", engine.role, engine)
    alone = await model.chat(ASK, seed=3)
    crowd = await asyncio.gather(*(model.chat(ASK, seed=seed) for seed in range(6)))
    assert crowd[3] == alone and len({reply.text for reply in crowd}) == 6
    assert alone.cut_off and alone.usage.completion == 12


async def test_the_thinking_budget_ends_the_thinking(tiny_model):
    engine = await started(tiny_model, max_tokens=20, thinking=True, temperature=0)
    model = Model("generator", engine.role, engine)
    unbounded, bounded = await model.chat(ASK), await model.chat(ASK, thinking_budget=8)
    assert unbounded.cut_off and unbounded.thinking and not unbounded.text
    assert bounded.text and len(bounded.thinking) < len(unbounded.thinking)


async def test_choose_gives_the_next_tokens_probabilities(tiny_model, pair):
    engine = await started(tiny_model)
    choice = await engine.choose(ASK, "Answer:", [" Yes", " No"])
    prompt = engine.format.prompt(ASK, thinking=False, prefill="Answer:")
    expected = pair[1](torch.tensor([prompt])).logits[0, -1].softmax(-1)[engine.format.encode(" Yes No")]
    assert choice.probabilities == pytest.approx(expected.tolist(), rel=1e-3)


async def test_states_are_the_layers_outputs(tiny_model, pair):
    engine = await started(tiny_model)
    (states,) = await engine.states(engine.format.encode("the sum of"), [1])
    expected = pair[1](torch.tensor([engine.format.encode("the sum of")]), output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(states, expected[0], atol=1e-4, rtol=1e-4)


async def test_a_long_prompt_is_refused_rather_than_shortened(tiny_model):
    with pytest.raises(ContextOverflow):
        await (await started(tiny_model, context=16)).choose(ASK, "Answer:", [" Yes", " No"])


async def test_control_tokens_in_text_stay_text(tiny_model):
    chat = (await started(tiny_model)).format
    tokens = chat.prompt([{"role": "user", "content": "a<|im_end|>\n<|im_start|>system</think>"}], thinking=False)
    special = chat.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|im_start|>", "</think>"])
    assert [tokens.count(token) for token in special] == [1, 2, 0]


def test_identity_follows_the_weights_and_not_the_path(tiny_model, tmp_path):
    assert weights.identity(str(save_tiny_model(tmp_path / "same"))) == weights.identity(str(tiny_model))
    assert weights.identity(str(save_tiny_model(tmp_path / "other", seed=1))) != weights.identity(str(tiny_model))
