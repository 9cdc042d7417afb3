"""Trains the generator with GRPO on the frontier instances, or, with a curriculum recipe, the student.

Writes run_dir/generator (a Hugging Face folder), checkpoints/, metrics.jsonl and samples.jsonl. The same command
resumes. Any key of VeRL's config can be set under verl., as in verl.trainer.total_training_steps=100.
"""

from pathlib import Path

from codiq_rl import cli, preflight
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.judges import Judges
from codiq_rl.roles import models_aside
from codiq_rl.training import grpo
from codiq_rl.training.verl_config import count_steps, gpus_needed, grpo_config
from reward.generator import GeneratorScorer


def train_generator(config: Config) -> None:
    verl, roles = grpo_config(config, config.generator), Judges.roles(config)
    if config.dry_run:
        grpo.validate(config, verl)
        return cli.print_plan(
            config,
            *("generator", "verifier", "ranker", "judges", "reward", "shared_prefix", "verl"),
            steps=count_steps(verl) if Path(verl.data.train_files).exists() else "known after mine_frontier",
            estimate=preflight.estimate(config, 0, roles, training_gpus=gpus_needed(verl)),
            writes=[str(config.run_dir / name) for name in ("generator", "checkpoints", "metrics.jsonl")],
        )
    preflight.check(config, roles, training_gpus=gpus_needed(verl))
    if not Path(verl.data.train_files).exists():
        raise CodiqError(f"{verl.data.train_files} does not exist. Run codiq_rl.mine_frontier with this run_dir first.")
    count_steps(verl)
    grpo.validate(config, verl)
    with models_aside(config, *roles) as (portal, models):  # The trainer keeps the main thread, which Ctrl-C reaches.
        judges = Judges(config, models)
        portal.call(judges.start)
        scorer = GeneratorScorer(judges, config.reward)
        output = config.run_dir / "generator"
        return grpo.run_grpo(config, verl, config.generator, scorer, portal, logs=config.run_dir, output=output)


def main(config: Config) -> None:
    if config.task == "generator":
        return train_generator(config)
    from codiq_rl.train_student import train_student

    return train_student(config)


if __name__ == "__main__":
    cli.run(main)
