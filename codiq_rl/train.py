"""Trains the generator with GRPO on the frontier instances, or, with a curriculum recipe, the student.

Writes run_dir/generator (a Hugging Face folder), checkpoints/, metrics.jsonl and samples.jsonl. The same command
resumes. Any key of VeRL's config can be set under verl., as in verl.trainer.total_training_steps=100.
"""

import logging
from pathlib import Path

from codiq_rl import cli, preflight
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.judges import Judges
from codiq_rl.planning.placement import place
from codiq_rl.roles import open_models_in_thread
from codiq_rl.training import checkpoints, grpo
from codiq_rl.training.verl_config import count_steps, few_steps, gpus_needed, grpo_config
from data_prep.seeds import current_seeds
from reward.audit import audit
from reward.generator import GeneratorScorer

log = logging.getLogger(__name__)


def train_generator(config: Config) -> None:
    roles = Judges.roles(config)
    unplaced, config = config, place(config, roles, training=True)
    verl = grpo_config(config, config.generator)
    output = config.run_dir / "generator"
    resumed = bool(checkpoints.complete_checkpoints(Path(verl.trainer.default_local_dir)))
    checkpoints.check_output(output, verl.actor_rollout_ref.model.path, resumed=resumed)  # Before the judges start.
    if config.dry_run:
        if Path(verl.data.train_files).exists():
            count_steps(verl)
        if cli.changes_verl(config):
            grpo.validate(config, verl)
        return cli.print_plan(
            unplaced,
            *("generator", "verifier", "ranker", "judges", "reward", "shared_prefix", "verl"),
            stage="train",
            writes=[str(config.run_dir / name) for name in ("generator", "checkpoints", "metrics.jsonl")],
        )
    preflight.check(config, roles, training_gpus=gpus_needed(verl))
    if not Path(verl.data.train_files).exists():
        raise CodiqError(f"{verl.data.train_files} does not exist. Run codiq_rl.mine_frontier with this run_dir first.")
    if remark := few_steps(verl, count_steps(verl)):
        log.warning(remark)
    grpo.validate(config, verl)
    # The trainer keeps the main thread, which Ctrl-C reaches.
    with (
        open_models_in_thread(config, *roles) as (portal, models),
        portal.wrap_async_context_manager(Judges(config, models)) as judges,
    ):
        portal.call(audit, config, judges, current_seeds(config) or [])
        scorer = GeneratorScorer(judges, config.reward)
        return grpo.run_grpo(config, verl, config.generator, scorer, portal, logs=config.run_dir, output=output)


def main(config: Config) -> None:
    if config.task == "generator":
        return train_generator(config)
    from codiq_rl.train_student import train_student

    return train_student(config)


if __name__ == "__main__":
    cli.run(main, keys="generator.model verl hardware target.band reward.custom token_cap")
