"""VeRL parses keys that nothing reads. So each key that a recipe sets is listed here with the code that acts on it."""

import importlib.util
import re
from pathlib import Path

import pytest

from codiq_rl.config.loading import load_config, recipe_names
from codiq_rl.storage import flatten
from tests.toy import ROOT

VERL, OURS = Path(importlib.util.find_spec("verl").origin).parent, ROOT / "codiq_rl" / "training"

ENGINE = {
    VERL / "workers/engine/fsdp/transformer_impl.py": """enable_gradient_checkpointing use_fused_kernels lora_rank
        use_remove_padding lora_alpha use_torch_compile param_offload optimizer_offload lr_scheduler_type
        lr_warmup_steps_ratio min_lr_ratio impl_backend""",
    VERL / "workers/config/optimizer.py": "lr override_optimizer_config",
    VERL / "workers/config/model.py": "attn_implementation",
}
GRPO = ENGINE | {
    VERL / "trainer/ppo/v1/trainer_base.py": """norm_adv_by_std_in_grpo train_batch_size val_max_samples device
        n_gpus_per_node save_freq test_freq total_epochs total_training_steps val_before_train""",
    VERL / "workers/utils/losses.py": "entropy_coeff use_kl_loss kl_loss_coef kl_loss_type",
    VERL / "workers/engine_workers.py": "strategy use_dynamic_bsz ppo_max_token_len_per_gpu merge",
    VERL / "workers/rollout/llm_server.py": "name tensor_model_parallel_size",
    VERL / "workers/rollout/vllm_rollout/vllm_async_server.py": """free_cache_engine gpu_memory_utilization
        load_format max_num_seqs""",
    VERL / "utils/dataset/rl_dataset.py": "max_prompt_length",
    OURS / "rollouts.py": "n",
    OURS / "trainer.py": "max_actor_ckpt_to_keep",
}
SFT = ENGINE | {
    VERL / "trainer/sft_trainer_ray.py": """train_batch_size max_token_len_per_gpu device n_gpus_per_node save_freq
        test_freq total_epochs max_ckpt_to_keep""",
    OURS / "curriculum.py": "max_length",
}


@pytest.mark.parametrize("recipe", recipe_names())
def test_each_key_of_a_recipe_is_read(recipe):
    config = load_config([f"recipe={recipe}"])
    readers = SFT if config.task == "student_sft" else GRPO
    files = {name: file for file, names in readers.items() for name in names.split()}
    for key in flatten(config.verl):
        name = key.removesuffix(".+fused").replace("+", "").rpartition(".")[2]  # The optimizer gets `fused` as it is.
        assert name in files, f"Find the code that reads verl.{key}, and list it."
        assert re.search(rf'[."]{name}\b', files[name].read_text()), f"{files[name]} does not read {name}."
