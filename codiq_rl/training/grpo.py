"""One GRPO run from start to finish: check, resume, train on VeRL, export. The generator and the student share it."""

import logging
import os
from contextlib import redirect_stdout
from pathlib import Path

import pyarrow.parquet as pq
from anyio.from_thread import BlockingPortal
from omegaconf import DictConfig, OmegaConf

from codiq_rl import storage
from codiq_rl.config import Config, Role
from codiq_rl.errors import CodiqError
from codiq_rl.llm import weights
from codiq_rl.training import checkpoints
from codiq_rl.training.cluster import prepare_environment, ray_session
from codiq_rl.training.step_log import StepLog, verl_log
from codiq_rl.training.verl_config import count_steps, ranks
from data_prep.frontier import check_frontier
from reward.scoring import Scorer

log = logging.getLogger(__name__)


def validate(config: Config, verl: DictConfig) -> None:
    """Runs VeRL's own checks of its config."""
    prepare_environment(config)
    from hydra.errors import InstantiationException
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    try:
        with redirect_stdout(None):  # It announces that its checks passed.
            validate_config(verl, use_reference_policy=need_reference_policy(verl), use_critic=need_critic(verl))
        omega_conf_to_dataclass(verl.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, TypeError, InstantiationException) as error:
        raise CodiqError(f"VeRL rejects its settings: {error}") from None
    if verl.actor_rollout_ref.actor.strategy != "fsdp2":
        raise CodiqError("Checkpoints can only be exported from verl.actor_rollout_ref.actor.strategy=fsdp2.")
    if verl.data.train_batch_size % verl.actor_rollout_ref.actor.ppo_mini_batch_size:
        raise CodiqError("verl.actor_rollout_ref.actor.ppo_mini_batch_size must divide verl.data.train_batch_size.")
    samples = verl.actor_rollout_ref.actor.ppo_mini_batch_size * verl.actor_rollout_ref.rollout.n
    if samples % ranks(verl):
        raise CodiqError(f"An update's {samples} samples (prompts × rollout.n) don't divide among {ranks(verl)} ranks.")


def run_grpo(
    config: Config, verl: DictConfig, role: Role, scorer: Scorer, portal: BlockingPortal, *, logs: Path, output: Path
) -> None:
    """Trains `verl`'s model, or resumes it, and writes the result to `output`. `scorer` runs on `portal`'s loop."""
    folder, steps = Path(verl.trainer.default_local_dir), count_steps(verl)
    model, rows = verl.actor_rollout_ref.model, Path(verl.data.train_files)
    if config.task == "generator":
        check_frontier(config, rows)
    if not pq.read_metadata(verl.data.val_files).num_rows:
        raise CodiqError(f"{verl.data.val_files} has no row for validation. Use more seeds.")
    settings = {
        **role.model_dump(include={"thinking", "thinking_budget"}),
        "training_rows": storage.file_digest(rows),
        **scorer.settings,
    }
    with storage.locked(folder):
        resumed, pinned = bool(checkpoints.complete_checkpoints(folder)), folder / checkpoints.SETTINGS
        checkpoints.check_output(output, model.path, resumed=resumed)
        if resumed and storage.is_from_earlier_version(pinned):  # Its reward is gone, so it can only be exported.
            storage.refuse_changes(pinned, checkpoints.base_settings(folder, model))
        elif (start := checkpoints.resume(verl, model, steps, settings)) < steps:
            # VeRL saves the last step only if it saves at all.
            verl.trainer.save_freq = verl.trainer.save_freq if verl.trainer.save_freq > 0 else steps
            _fit(config, verl, role, scorer, portal, StepLog(logs, start, steps), logs)
        last = checkpoints.complete_checkpoints(folder)[-1]
        checkpoints.export(last / "actor", model, output, dtype=verl.actor_rollout_ref.rollout.dtype, origin=role.model)
    log.info("%s holds the model after step %d.", output, checkpoints.step_of(last))
    if storage.is_from_earlier_version(pinned):
        _explain_changed_reward(config, output, checkpoints.step_of(last), steps)


def _explain_changed_reward(config: Config, output: Path, done: int, steps: int) -> None:
    name, data = ("generator", "frontier") if config.task == "generator" else ("student", "curriculum")
    message = (
        f"{output} holds the model after step {done} of {steps}. An earlier version of codiq-rl trained it, and the "
        f"reward has changed since, so its checkpoint does not resume. To train on from it, copy "
        f"{config.run_dir / data} into a new folder NEW, and run train with run_dir=NEW {name}.model={output}."
    )
    if done < steps:
        raise CodiqError(message)
    log.warning(message)


def _fit(
    config: Config, verl: DictConfig, role: Role, scorer: Scorer, portal: BlockingPortal, steps: StepLog, logs: Path
) -> None:
    os.environ.setdefault("TENSORBOARD_DIR", str(logs / "tensorboard"))
    os.environ.setdefault("WANDB_DIR", str(logs))
    path = weights.folder(verl.actor_rollout_ref.model.path)
    verl.actor_rollout_ref.model.path = str(path)  # Spares each worker its own questions to the hub.
    with ray_session(config):
        from codiq_rl.training.trainer import GrpoTrainer

        OmegaConf.resolve(verl)
        shared_prefix = _shares_prefixes(config, verl, path)
        with verl_log(config.run_dir / "logs"):
            GrpoTrainer(verl, role, scorer, portal, steps, shared_prefix, config.full_length).run()


def _shares_prefixes(config: Config, verl: DictConfig, folder: Path) -> bool:
    """Whether shared-prefix training is asked for, and exact for this model and these settings."""
    if not config.shared_prefix:
        return False
    from transformers import AutoConfig

    from codiq_rl.training.shared_prefix import unsupported

    model, actor = verl.actor_rollout_ref.model, verl.actor_rollout_ref.actor
    overrides = {key: value for key, value in model.override_config.items() if key != "attn_implementation"}
    parts = (part for role in (actor, verl.actor_rollout_ref.ref) for part in (role, role.fsdp_config))
    precision = actor.fsdp_config.get("mixed_precision") or {}
    conflicts = {
        "sequence parallelism": any(part.ulysses_sequence_parallel_size > 1 for part in parts),
        "calculate_sum_pi_squared": actor.calculate_sum_pi_squared,
        "batch_invariant": actor.fsdp_config.batch_invariant,
        "float16": precision.get("param_dtype") in ("fp16", "float16"),
    }
    conflict = next((f"it does not support {name}" for name, used in conflicts.items() if used), None)
    if reason := unsupported(AutoConfig.from_pretrained(folder, **overrides)) or conflict:
        log.warning("Using VeRL's stock engine instead of shared-prefix training: %s.", reason)
    return not reason
