"""Times a recipe's update on one GPU in VeRL's FSDP engine, with and without shared prefixes. Needs no vLLM or weights.

    python benchmarks/update.py recipe=grpo_qwen3_1gpu

The model has random weights, in the generator's shape. It runs the check that precedes training, times the update for
one group, and compares the peak memory for the longest sample with the planner's estimate. It takes the commands' keys.
"""

import json
import random
import tempfile
import time
from dataclasses import asdict
from functools import partial

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, Qwen3Config

from codiq_rl import cli
from codiq_rl.config import Config
from codiq_rl.llm.sizes import GB, size_of
from codiq_rl.planning.tenants import Training
from codiq_rl.training.cluster import prepare_environment
from tests.tiny import tiny_tokenizer


class Settings(Config):
    prompt_tokens: int = 6000
    new_tokens: int = 1000


def save_random_model(size, folder, device):
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(Qwen3Config(**asdict(size)), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)


def build_engine(verl, folder):
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.engine import EngineRegistry

    verl.actor_rollout_ref.model.path = folder
    model, actor = (omega_conf_to_dataclass(verl.actor_rollout_ref[name]) for name in ("model", "actor"))
    model.model_type = "language_model"
    engine = EngineRegistry.new("language_model", actor.strategy, model, actor.engine, actor.optim, actor.checkpoint)
    engine.initialize()
    return engine, actor


def group(vocabulary, prompt_tokens, new_tokens, samples):
    from tensordict import TensorDict

    rng = random.Random(0)
    prompt, *replies = (rng.choices(range(vocabulary), k=n) for n in [prompt_tokens] + [new_tokens] * samples)
    columns = {
        "prompts": [prompt] * samples,
        "responses": replies,
        "input_ids": [prompt + reply for reply in replies],
        "position_ids": [range(prompt_tokens + new_tokens)] * samples,
        "advantages": [[rng.gauss(0, 1)] * new_tokens for _ in replies],
        **dict.fromkeys(("response_mask", "loss_mask"), [[1] * new_tokens] * samples),
        **dict.fromkeys(("rollout_log_probs", "ref_log_prob"), [[-12.0] * new_tokens] * samples),
    }
    nested = partial(torch.nested.as_nested_tensor, layout=torch.jagged)
    return TensorDict({name: nested([*map(torch.tensor, rows)]) for name, rows in columns.items()}, batch_size=samples)


def update(engine, actor, batch, shared_prefix):
    """The seconds and the GPU's peak memory for the second of two updates, when the optimiser has its state."""
    from verl.utils import tensordict_utils as tu

    from codiq_rl.training.on_policy import on_policy_loss

    tu.assign_non_tensor(
        batch,
        shared_prefix=shared_prefix,
        temperature=1.0,
        global_batch_size=len(batch),
        use_remove_padding=engine.model_config.use_remove_padding,
        use_fused_kernels=engine.model_config.use_fused_kernels,
        use_dynamic_bsz=actor.use_dynamic_bsz,
        micro_batch_size_per_gpu=1,
        max_token_len_per_gpu=actor.ppo_max_token_len_per_gpu,
    )
    gpu = torch.cuda.is_available()
    for _ in range(2):
        if gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        with engine.train_mode():  # The gradient's norm is read at the end, which waits for the GPU.
            engine.train_batch(batch.clone(recurse=False), partial(on_policy_loss, config=actor))
    peak = torch.cuda.max_memory_allocated() if gpu else 0
    return {"seconds": round(time.perf_counter() - began, 2), "peak_gb": round(peak / GB, 1)}


def main(config):
    prepare_environment(config)
    from codiq_rl.training.engine_check import mismatch

    training, size = Training(config), size_of(config.generator.model)
    rollout, device = training.verl.actor_rollout_ref.rollout, training.verl.trainer.device
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group(None, f"file://{folder}/store", rank=0, world_size=1)
        save_random_model(size, folder, device)
        engine, actor = build_engine(training.verl, folder)
        results = {"check": mismatch(engine) or "passed"}
        batches = {
            "group": group(size.vocab_size, config.prompt_tokens, config.new_tokens, rollout.n),
            "longest": group(size.vocab_size, rollout.prompt_length, rollout.response_length, 1),
        }
        for name, batch in batches.items():
            results[name] = {kind: update(engine, actor, batch, kind == "shared") for kind in ("stock", "shared")}
        dist.destroy_process_group()
    results["speedup"] = round(results["group"]["stock"]["seconds"] / results["group"]["shared"]["seconds"], 2)
    results["planned_gb"] = round(sum(training.update(ranks=1, tokens=training.longest).values()) / GB, 1)
    print(json.dumps(results | {"device": torch.cuda.get_device_name() if device == "cuda" else device}))


if __name__ == "__main__":
    cli.run(main, Settings)
