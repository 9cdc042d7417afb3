"""Takes a recipe's real models and placement through every stage on a handful of seeds, before hours are spent.

Training takes a step with samples of the full length, saves, resumes for another (on GPUs with VeRL's stock engine),
and exports. Each role's speed and peak memory go to run_dir/rehearsal.json, from which dry runs work out hours. Nothing
else in run_dir is touched but spent.jsonl, and rehearsal/, which keeps the stages' files and logs.

python -m codiq_rl.rehearse recipe=grpo_qwen3_8b run_dir=runs/paper
"""

import asyncio
import json
import logging
import math
import shutil
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from codiq_rl import build_curriculum, cli, evaluate, generate_corpus, mine_frontier, roles, storage, train
from codiq_rl.analysis.evaluations import show
from codiq_rl.config import Config
from codiq_rl.config.grading import Evaluation
from codiq_rl.llm import Model
from codiq_rl.planning.measuring import PeakMemory, measure_speed
from codiq_rl.planning.plan import describe, stages
from codiq_rl.planning.speeds import Measurement, add_speeds, trained_from
from codiq_rl.planning.tenants import Training
from codiq_rl.records import Chain, Seed, StopReason
from data_prep.seeds import prepare_seeds

log = logging.getLogger(__name__)


class RehearseConfig(Config):
    steps: int = Field(1, ge=1)
    """Training steps before the resume."""

    @property
    def full_length(self) -> bool:
        return True


class Rehearsal:
    def __init__(self, config: RehearseConfig, seeds: list[Seed]) -> None:
        self.folder = config.run_dir / "rehearsal" / Path(config.recipe).stem
        self.measurements: list[Measurement] = []
        # Placed at the real batch size, so that the rehearsal's smaller one changes nothing.
        placed = stages(config, len(seeds))["train"]().placed(config)
        trainer = Training(placed).verl.trainer
        self.ranks = trainer.n_gpus_per_node * trainer.nnodes
        batch = self.ranks * math.ceil(4 / self.ranks)
        # Every chain gives the generator a row, but a student's rows need labels that the solver agrees on.
        self.seeds = seeds[: batch + 1 if config.task == "generator" else 2 * batch + 2]
        keys = self._small(config, batch)
        self.config, self.training = config.with_keys(keys), placed.with_keys(keys)

    def _small(self, config: Config, batch: int) -> dict[str, Any]:
        keys = {
            "run_dir": self.folder,
            "seeds": [str(self.folder / "handful.jsonl")],
            "question_key": [],
            "evolution.max_rounds": 1,
            "target.questions": None,
            "target.retries": 0,
            "frontier.chains": [],
            "frontier.min_rounds": 0,
            "frontier.every_chain": True,
            "frontier.val_share": 0.01,
            "curriculum.corpus": [],
            "curriculum.decontaminate": [],
            "curriculum.samples": 2,
            "curriculum.val_share": 0.01,
            "curriculum.order": "seeds",
            "curriculum.after_sft": False,
            "verl.data.train_batch_size": batch,
            "verl.trainer.logger": [],
        }
        return keys if config.sft else keys | {"verl.actor_rollout_ref.actor.ppo_mini_batch_size": batch}

    def run(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        storage.write_records(self.folder / "handful.jsonl", self.seeds)
        if self.config.task == "generator":
            self._serve("mine_frontier", mine_frontier.main)
            self._train()
            self._serve("generate_corpus", generate_corpus.main, measure=False)
            self._serve("build_curriculum", build_curriculum.main)
        else:
            storage.write_records(self.folder / "corpus" / "chains.jsonl", map(_unevolved, self.seeds))
            self._serve("build_curriculum", build_curriculum.main)
            self._train()
        if self.config.student:
            self._serve("evaluate", _evaluate)
        for weights in ("*.pt", "*.safetensors"):
            for path in self.folder.rglob(weights):
                path.unlink()

    def _serve(self, stage: str, command: Callable[[Config], Coroutine[Any, Any, None]], measure: bool = True) -> None:
        """Runs a command, and times its models while they are still up."""
        log.info("\n== %s", stage)
        timed: list[tuple[Model, dict[str, float]]] = []

        async def time_models(models: Mapping[str, Model]) -> None:
            speeds: dict[object, dict[str, float]] = {}
            for model in models.values():
                speeds[model.engine] = speeds.get(model.engine) or await measure_speed(self.config, model)
                timed.append((model, speeds[model.engine]))

        async def observed() -> None:
            roles.before_closing.set(time_models if measure else None)
            await command(self.config)

        with PeakMemory() as peak:
            asyncio.run(observed())
        for model, speed in timed:
            self._note(stage, model.name, model.role.model, model.role.gpus, speed, peak)

    def _train(self) -> None:
        steps, key = self.config.steps, "verl.trainer.total_training_steps"
        with PeakMemory() as peak:
            log.info("\n== train")
            train.main(self.training.with_keys({key: steps}))
            # Only a GPU's kernel is in doubt. On a CPU the stock engine's padding would outgrow a laptop's memory.
            stock = {"shared_prefix": False} if self.config.made_for else {}
            log.info("\n== train, resumed%s", " on the stock engine that a run may fall back to" if stock else "")
            train.main(self.training.with_keys({key: steps + 1, **stock}))
        (path,) = self.folder.rglob("metrics.jsonl")
        step = [json.loads(line) for line in path.read_bytes().splitlines() if b"timing_s/step" in line][steps - 1]
        tokens = step["train/global_tokens" if self.config.sft else "perf/total_num_tokens"]
        speed = {"trained": tokens / step["timing_s/step" if self.config.sft else "timing_s/update"]}
        gpus = list(range(self.ranks)) if self.config.made_for else []
        self._note("train", "training", Training(self.training).model, gpus, speed, peak)

    def _note(
        self, stage: str, role: str, model: str, gpus: list[int], speed: dict[str, float], peak: PeakMemory
    ) -> None:
        found = Measurement(
            stage=stage,
            role=role,
            model=trained_from(model),
            gpus=len(gpus),
            tokens_a_second=speed,
            peak_gpu_gb=peak.gpu_gb(gpus),
            peak_host_gb=peak.host_gb,
        )
        self.measurements.append(found)


def _unevolved(seed: Seed) -> Chain:
    return Chain(seed=seed, rounds=[], stop_reason=StopReason.BUDGET)


async def _evaluate(config: Config) -> None:
    rows = config.run_dir / "curriculum" / "dataset" / "rl" / "L0.parquet"
    trained = config.run_dir / "student-seeds"
    model = str(trained) if trained.is_dir() else config.role("student").model
    options = Evaluation(model=model, baseline="none", sets=[str(rows)], samples=1, answer_key="reward_model")
    print(show(await evaluate.evaluate(config.with_keys({"question_key": []}), options)))


def main(config: RehearseConfig) -> None:
    if config.dry_run:
        cli.print_plan(config, stage="rehearse", writes=str(config.run_dir / "rehearsal.json"))
        return
    seeds = prepare_seeds(config, write=False)
    describe(config, "rehearse", len(seeds))  # A stage that does not fit is refused before the others have run.
    rehearsal = Rehearsal(config, seeds)
    with storage.locked(config.run_dir / "rehearsal"):
        rehearsal.run()
        add_speeds(config.run_dir, rehearsal.measurements)
    plan, _ = describe(config, "rehearse", len(seeds))
    print("\nThe rehearsal passed.", *rehearsal.measurements, "", plan, sep="\n")


if __name__ == "__main__":
    cli.run(main, RehearseConfig, keys="hardware seeds")
