"""VeRL's own config, with the run's settings and the `verl.` keys laid over it. Composing it does not import VeRL."""

import difflib
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from omegaconf import DictConfig, OmegaConf

from codiq_rl.config import Config, Role
from codiq_rl.errors import CodiqError
from codiq_rl.llm.hardware import fast_dtype

PLUGINS = "codiq_rl.training.plugins"

# VeRL would accept these, and here they would do nothing or make the run wrong.
_REPLACED = {
    "reward.": "the reward is set by the keys reward.* and judges.*",
    "reward_model.": "the reward is set by the keys reward.* and judges.*",
    "custom_reward_function.": "the reward is set by the keys reward.* and judges.*",
    "data.apply_chat_template_kwargs.": "set the role's thinking instead",
    "data.custom_cls.": "rows are read from the run's Parquet files",
    "algorithm.filter_groups.": "groups are not refilled",
    "trainer.resume_": "a run resumes from its newest checkpoint; move checkpoints away to go back or start afresh",
    "trainer.v1.": "only VeRL's synchronous trainer is supported",
    "trainer.use_v1": "only VeRL's synchronous trainer is supported",
    "actor_rollout_ref.model.custom_chat_template": "put the template in the model's folder, where mining sees it too",
    "actor_rollout_ref.rollout.val_kwargs.do_sample": "set val_kwargs.temperature=0 for greedy validation",
    "transfer_queue.backend.": "one in-memory storage unit holds a step's samples",
    "actor_rollout_ref.rollout.agent.": "rollouts are single turns, driven by the trainer",
    "actor_rollout_ref.rollout.multi_turn.": "rollouts are single turns, driven by the trainer",
}


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def compose(config: Config, name: str, derived: Mapping[str, Any]) -> DictConfig:
    """VeRL's config `name`, then the `derived` dotted keys, then `config.verl`, in which an unknown key is an error."""
    spec = importlib.util.find_spec("verl")
    if not (spec and spec.origin):
        raise CodiqError("VeRL is not installed. Install this project with its dependencies.")
    with initialize_config_dir(str(Path(spec.origin).parent / "trainer" / "config"), version_base=None):
        verl = hydra_compose(name)
    known = dict(leaves(OmegaConf.to_container(verl)))  # type: ignore[arg-type]
    for key, value in derived.items():
        OmegaConf.update(verl, key, value, force_add=True)
    for key, value in leaves(config.verl):
        if "+" not in key and key not in known and key not in derived:
            close = "".join(f" Did you mean verl.{match}?" for match in difflib.get_close_matches(key, known, n=1))
            raise CodiqError(f"VeRL has no key verl.{key}.{close} To add a new one, write +verl.{key}=VALUE.")
        OmegaConf.update(verl, key.replace("+", ""), value, force_add=True)
    return verl


def on_cpu(config: Config) -> bool:
    return config.verl.get("trainer", {}).get("device") == "cpu"


def grpo_config(config: Config, role: Role, data: Path | None = None, checkpoints: Path | None = None) -> DictConfig:
    """For training `role`'s model on train.parquet and val.parquet in `data`; by default, the generator's places."""
    for key, _ in leaves(config.verl):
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
    if rollout.max_model_len is None:  # vLLM would reserve room for the model's whole context.
        rollout.max_model_len = rollout.prompt_length + rollout.response_length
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


def ranks(verl: DictConfig) -> int:
    return verl.trainer.nnodes * verl.trainer.n_gpus_per_node


def gpus_needed(verl: DictConfig) -> int:
    return 0 if verl.trainer.device == "cpu" else ranks(verl)
