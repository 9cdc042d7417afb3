"""VeRL's own config, with the run's settings and the `verl.` keys laid over it. Composing it does not import VeRL."""

import difflib
import importlib.util
import pickle
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from omegaconf import DictConfig, OmegaConf

from codiq_rl.config import Config, Role
from codiq_rl.errors import CodiqError
from codiq_rl.llm.hardware import fast_dtype
from codiq_rl.storage import flatten

PLUGINS = "codiq_rl.training.plugins"

# VeRL would accept these, and here they would do nothing or make the run wrong.
_REPLACED = {
    "reward.": "the reward is set by the keys reward.* and judges.*",
    "reward_model.": "the reward is set by the keys reward.* and judges.*",
    "custom_reward_function.": "the reward is set by the keys reward.* and judges.*",
    "data.apply_chat_template_kwargs.": "set the role's thinking instead",
    **dict.fromkeys(("data.custom_cls.", "data.custom_dataloader"), "rows are read from the run's Parquet files"),
    **dict.fromkeys(
        (
            "actor_rollout_ref.rollout.topk_log_probs",
            "actor_rollout_ref.actor.policy_loss.rollout_correction.score_centering",
            "algorithm.rollout_correction.score_centering",
        ),
        "rollouts keep only the sampled token's log-probability",
    ),
    "algorithm.filter_groups.": "groups are not refilled",
    "trainer.resume_": "a run resumes from its newest checkpoint; choose another run_dir to start afresh",
    "trainer.v1.": "only VeRL's synchronous trainer is supported",
    "trainer.use_v1": "only VeRL's synchronous trainer is supported",
    "actor_rollout_ref.model.custom_chat_template": "put the template in the model's folder, where mining sees it too",
    "actor_rollout_ref.rollout.val_kwargs.do_sample": "set val_kwargs.temperature=0 for greedy validation",
    **dict.fromkeys(
        ("trainer.log_val_generations", "trainer.validation_data_dir", "trainer.rollout_data_dir"),
        "samples go to samples.jsonl and to verl.trainer.logger",
    ),
    "trainer.val_only": "bench and evaluate score a model without training it",
    "data.val_batch_size": "validation is one batch; set verl.data.val_max_samples",
    "data.gen_batch_size": "a step generates verl.data.train_batch_size groups",
    "data.truncation": "prompts are never shortened",
    **dict.fromkeys(("critic.", "distillation.", "skip."), "a step is GRPO's, on fresh samples"),
    "transfer_queue.backend.": "one in-memory storage unit holds a step's samples",
    "actor_rollout_ref.rollout.agent.": "rollouts are single turns, driven by the trainer",
    "actor_rollout_ref.rollout.multi_turn.": "rollouts are single turns, driven by the trainer",
}
_SAMPLE_LIMITS = (
    "actor.ppo_max_token_len_per_gpu",
    "ref.log_prob_max_token_len_per_gpu",
    "rollout.log_prob_max_token_len_per_gpu",
    "rollout.max_model_len",  # Without it, vLLM would reserve room for the model's whole context.
)
FEW_STEPS = 20


@cache
def _defaults(name: str) -> tuple[bytes, list[str]]:
    """VeRL's config, pickled, and its keys. Composing takes Hydra a second, and the planner tries many settings."""
    spec = importlib.util.find_spec("verl")
    if not (spec and spec.origin):
        raise CodiqError("VeRL is not installed. Install this project with its dependencies.")
    with initialize_config_dir(str(Path(spec.origin).parent / "trainer" / "config"), version_base=None):
        verl = hydra_compose(name)
    return pickle.dumps(verl), list(flatten(OmegaConf.to_container(verl)))


def compose(config: Config, name: str, derived: Mapping[str, Any]) -> DictConfig:
    """VeRL's config `name`, then the `derived` dotted keys, then `config.verl`, in which an unknown key is an error."""
    pickled, known = _defaults(name)
    verl = pickle.loads(pickled)
    for key, value in derived.items():
        OmegaConf.update(verl, key, value, force_add=True)
    for key, value in flatten(config.verl).items():
        if "+" not in key and key not in known and key not in derived:
            close = "".join(f" Did you mean verl.{match}?" for match in difflib.get_close_matches(key, known, n=1))
            raise CodiqError(f"VeRL has no key verl.{key}.{close} To add a new one, write +verl.{key}=VALUE.")
        OmegaConf.update(verl, key.replace("+", ""), value, force_add=True)
    return verl


def make_room(config: Config, verl: DictConfig, key: str, longest: int) -> None:
    """Raises the limit `key` to the longest sample. VeRL would stop at the first sample that exceeds it."""
    if (limit := OmegaConf.select(verl, key)) is not None and limit >= longest:
        return
    if limit is not None and config.given(f"verl.{key}"):
        raise CodiqError(f"verl.{key} is {limit}, and a sample may have {longest} tokens. Raise it, or leave it out.")
    OmegaConf.update(verl, key, longest)


def on_cpu(config: Config) -> bool:
    return config.verl.get("trainer", {}).get("device") == "cpu"


def grpo_config(config: Config, role: Role, data: Path | None = None, checkpoints: Path | None = None) -> DictConfig:
    """For training `role`'s model on train.parquet and val.parquet in `data`; by default, the generator's places."""
    for key in flatten(config.verl):
        for prefix, why in _REPLACED.items():
            if key.replace("+", "").startswith(prefix):
                raise CodiqError(f"verl.{key} has no effect here: {why}.")
    data = (data or config.run_dir / "frontier").resolve()
    local = Path(role.model).expanduser()
    derived = {
        "algorithm.adv_estimator": "grpo",
        "data.train_files": str(data / "train.parquet"),
        "data.val_files": str(data / "val.parquet"),
        "data.max_response_length": role.max_tokens,
        "data.seed": config.seed,
        "data.dataloader_num_workers": 0,
        "actor_rollout_ref.model.path": str(local.resolve()) if local.is_dir() else role.model,
        "actor_rollout_ref.model.external_lib": PLUGINS,
        "actor_rollout_ref.actor.ppo_mini_batch_size": "${data.train_batch_size}",
        "actor_rollout_ref.rollout.temperature": role.temperature,
        "actor_rollout_ref.rollout.top_p": role.top_p,
        "actor_rollout_ref.rollout.seed": config.seed,
        "actor_rollout_ref.rollout.val_kwargs.temperature": role.temperature,
        "actor_rollout_ref.rollout.val_kwargs.top_p": role.top_p,
        "critic.enable": False,
        "reward.num_workers": 0,  # Samples are scored in the driver: see rollouts.py.
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,  # Each is a process, and reserves a CPU.
        "trainer.default_local_dir": str((checkpoints or config.run_dir / "checkpoints").resolve()),
        "trainer.project_name": "codiq-rl",
        "trainer.experiment_name": config.run_dir.resolve().name,
        "trainer.logger": [],
    }
    if on_cpu(config):
        derived["actor_rollout_ref.rollout.dtype"] = fast_dtype("cpu") if role.dtype == "auto" else role.dtype
        for part in ("actor", "ref"):
            derived[f"actor_rollout_ref.{part}.fsdp_config.mixed_precision"] = {
                "param_dtype": "${actor_rollout_ref.rollout.dtype}"
            }
    verl = compose(config, "ppo_trainer", derived)
    rollout = verl.actor_rollout_ref.rollout
    if rollout.n < 2 or not rollout.temperature:
        raise CodiqError("GRPO compares samples: it needs verl.actor_rollout_ref.rollout.n ≥ 2 and a temperature > 0.")
    if rollout.name == "vllm":  # It then gets plain weights, and needs no LoRA support of its own.
        verl.actor_rollout_ref.model.lora.merge = True
    for key in _SAMPLE_LIMITS:
        make_room(config, verl, f"actor_rollout_ref.{key}", rollout.prompt_length + rollout.response_length)
    return verl


def count_steps(verl: DictConfig, remedy: str = "Use more seeds") -> int:
    """The steps that the run will have taken when it ends."""
    rows, batch = pq.read_metadata(verl.data.train_files).num_rows, verl.data.train_batch_size
    rows = min(rows, verl.data.train_max_samples) if verl.data.train_max_samples > 0 else rows
    if rows < batch:
        raise CodiqError(
            f"{verl.data.train_files} has {rows} rows, and a batch takes {batch}. "
            f"{remedy}, or lower verl.data.train_batch_size."
        )
    return verl.trainer.total_training_steps or rows // batch * verl.trainer.total_epochs


def few_steps(verl: DictConfig, steps: int) -> str | None:
    """A remark on a run that takes hardly any steps, unless the user chose their number."""
    if steps >= FEW_STEPS or verl.trainer.total_training_steps:
        return None
    if not steps:
        return "The rows don't fill a batch. Use more seeds, or lower verl.data.train_batch_size."
    return (
        f"{steps} optimiser steps will hardly change the model. Use more seeds, raise verl.trainer.total_epochs, "
        "or lower verl.data.train_batch_size."
    )


def ranks(verl: DictConfig) -> int:
    return verl.trainer.nnodes * verl.trainer.n_gpus_per_node


def gpus_needed(verl: DictConfig) -> int:
    return 0 if verl.trainer.device == "cpu" else ranks(verl)
