"""Repeats the method with the latest generator: mine, train, generate and, with student_recipe=, train the student.

Each iteration is a run of its own in run_dir/iteration-N. One set of seeds is held out throughout, and evolved after
each iteration. The same command resumes, and a larger iterations= goes on.

python -m codiq_rl.self_play run_dir=runs/loop iterations=3 target.band=[0.2,0.6]
"""

import asyncio
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import OmegaConf
from pydantic import Field

from codiq_rl import build_curriculum, cli, generate_corpus, mine_frontier, spending, storage, train
from codiq_rl.config import Config
from codiq_rl.config.loading import load_config
from codiq_rl.config.student import student_folder
from codiq_rl.errors import CodiqError
from codiq_rl.records import Chain, Seed
from data_prep import seed_file
from data_prep.seeds import prepare_seeds

log = logging.getLogger(__name__)

_PINNED = {
    "generator": {"model"},
    "student": {"model"},
    "evolution": {"prompt", "max_rounds", "token_budget"},
    "target": {"band", "samples", "retries"},
    **dict.fromkeys(("judges", "reward", "seed", "student_recipe"), True),
}
"""What the iterations must share to be compared. Each stage pins the rest for itself."""


class SelfPlayConfig(Config):
    iterations: int = Field(2, ge=1, le=100)
    """How often to mine, train and generate."""
    student_recipe: str | None = None
    """Also build a curriculum in each iteration, and train the latest student on it as this recipe does."""
    student_verl: dict[str, Any] = Field(default_factory=dict)
    """VeRL's keys for the student's training, as in student_verl.trainer.total_epochs=1."""


def student_keys(config: SelfPlayConfig) -> dict[str, Any]:
    """What turns the settings into those for training the student."""
    recipe = load_config([f"recipe={config.student_recipe}"])
    if recipe.task == "generator":
        raise CodiqError(f"student_recipe={config.student_recipe} trains a generator. Name a curriculum recipe.")
    verl = OmegaConf.to_container(OmegaConf.merge(recipe.verl, config.student_verl))
    return {"task": recipe.task, "verl": verl, "made_for": recipe.made_for}


class SelfPlay:
    def __init__(self, config: SelfPlayConfig, seeds: list[Seed]) -> None:
        self.config = config
        shuffled = sorted(seeds, key=lambda seed: storage.digest(config.seed, "validation", seed.id))
        self.validation = shuffled[: max(1, round(config.frontier.val_share * len(seeds)))]
        held_out = {seed.id for seed in self.validation}
        self.seeds = [seed for seed in seeds if seed.id not in held_out]

    def folder(self, iteration: int) -> Path:
        return self.config.run_dir / f"iteration-{iteration}"

    def run(self) -> None:
        config = self.config
        settings = config.model_dump(include=_PINNED, mode="json")  # type: ignore[arg-type]
        settings["seeds"] = storage.digest([seed.id for seed in self.seeds])
        storage.pin_settings(config.run_dir / "self_play.settings.json", settings, started=self._has_begun())
        for iteration in range(1, config.iterations + 1):
            models = self._models(iteration - 1)
            # A trained generator fails less often, and must not run out of rows for that.
            mining = {"frontier.every_chain": True} if iteration > 1 else {}
            self._stage(iteration, "mine_frontier", mine_frontier.main, models | mining)
            if iteration == 1:  # After the first mining, whose audit sets the judges' thresholds for all that follows.
                self._validate(0)
            self._stage(iteration, "train", train.main, models)
            self._stage(iteration, "generate_corpus", generate_corpus.main, models)
            if config.student_recipe:
                self._stage(iteration, "build_curriculum", build_curriculum.main, models)
                self._stage(iteration, "train_student", train.main, models | student_keys(config))
            self._validate(iteration)

    def _has_begun(self) -> bool:
        return any(path.stat().st_size for path in self.config.run_dir.glob("iteration-*/frontier/chains.jsonl"))

    def _models(self, iteration: int) -> dict[str, Any]:
        """The generator and the student as this iteration left them."""
        if not iteration:
            return {}
        folder = self.folder(iteration)
        keys = {"generator.model": str(folder / "generator")}
        if self.config.student_recipe:
            keys["student.model"] = str(student_folder(folder, self.config.curriculum.order))
        return keys

    def _validate(self, iteration: int) -> None:
        keys = self._models(iteration) | {"run_dir": self.folder(iteration) / "validation", "target.questions": None}
        self._stage(iteration, "validation", generate_corpus.main, keys)

    def _stage(self, iteration: int, name: str, command: Callable[[Config], Any], keys: dict[str, Any]) -> None:
        folder = self.folder(iteration)
        finished = folder / "finished" / name
        if finished.exists():
            return
        log.info("\n== Iteration %d: %s", iteration, name)
        config = self.config.with_keys({"run_dir": folder, "seeds": [], "limit": None, **keys})
        seed_file.write(config.run_dir / seed_file.NAME, self.validation if name == "validation" else self.seeds, None)
        audit = self.folder(1) / "audit"
        if audit.is_dir() and not (config.run_dir / "audit").exists():
            with storage.replacing(config.run_dir / "audit") as draft:
                shutil.copytree(audit, draft)
        with spending.counted(self.config, f"{folder.name}/{name}"):
            if asyncio.iscoroutine(result := command(config)):
                asyncio.run(result)
        storage.write_text(finished, "")

    def table(self) -> str:
        goal = "into the band" if self.config.target.band else "made harder"
        rows = [("iteration", f"held-out seeds {goal}", "student on them", "in the corpus", "spent")]
        spent = spending.read_spending(self.config.run_dir)
        for iteration in range(self.config.iterations + 1):
            folder = self.folder(iteration)
            chains = list(storage.read_records(folder / "validation" / "corpus" / "chains.jsonl", Chain))
            rates = [chain.seed_rate.value for chain in chains if chain.seed_rate]
            corpus = storage.read_records(folder / "corpus" / "chains.jsonl", Chain) if iteration else []
            rows.append(
                (
                    str(iteration or "untrained"),
                    f"{sum(chain.succeeded for chain in chains):,} of {len(chains):,}",
                    f"{fmean(rates):.0%}" if rates else "",
                    f"{sum(chain.succeeded for chain in corpus):,}" if iteration else "",
                    spending.describe([entry for entry in spent if entry.stage.startswith(f"{folder.name}/")]),
                )
            )
        return cli.aligned(rows)


def main(config: SelfPlayConfig) -> None:
    if config.task != "generator":
        raise CodiqError(f"recipe={config.recipe} trains a student. Give it as student_recipe=, beside a generator's.")
    if config.generator.url or (config.student_recipe and config.role("student").url):
        raise CodiqError("A server at a url can't take up the weights that each iteration trains. Leave the url out.")
    student = config.with_keys(student_keys(config)) if config.student_recipe else None
    if config.dry_run:
        print(f"Each of the {config.iterations} iterations takes these stages, and evolves the held-out seeds.\n")
        if student:
            cli.print_plan(student, "verl", stage="train")
        cli.print_plan(config, "iterations", "student_recipe", "target", stage="rehearse")
        return
    with storage.locked(config.run_dir):
        self_play = SelfPlay(config, prepare_seeds(config))
        self_play.run()
    print(f"\n{self_play.table()}")


if __name__ == "__main__":
    cli.run(main, SelfPlayConfig, keys="seeds limit target frontier.val_share verl")
