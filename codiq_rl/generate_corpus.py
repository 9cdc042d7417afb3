"""Evolves each seed into a chain of harder questions, in run_dir/corpus/chains.jsonl.

The generator is run_dir/generator if training has made one, unless another model or a generator.url is given.
target.band=[0.2,0.6] steers towards verified questions that the student solves that often, and target.questions=N goes
on until there are N distinct ones. Either lists the result in run_dir/corpus/questions.jsonl.
"""

import logging
from pathlib import Path

from codiq_rl import cli, jobs, preflight, storage
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.batch import ChainSummary, CurrentChains, evolve_all, show, sum_up_closed
from codiq_rl.evolution.chain import Evolver
from codiq_rl.judges import Judges
from codiq_rl.records import Seed
from codiq_rl.roles import open_models
from data_prep.corpus import CorpusSummary, write_questions
from data_prep.seeds import prepare_seeds

log = logging.getLogger(__name__)


async def _evolve(config: Config, seeds: list[Seed], path: Path, summary: ChainSummary) -> None:
    async with open_models(config, *Evolver.roles(config)) as models, Judges(config, models) as judges:
        await evolve_all(Evolver(config, models["generator"], judges), seeds, path, summary)


async def _reach_target(config: Config, seeds: list[Seed], path: Path) -> CorpusSummary:
    summary, listed = CorpusSummary(config), path.with_name("questions.jsonl")
    try:
        await _evolve(config, seeds, path, summary)
    finally:  # A run that its cap stops has questions to show too.
        if summary.stops:
            write_questions(config, CurrentChains(path, seeds), listed)
            print(f"{listed}: {summary.progress}")
    if config.target.questions and not summary.is_enough:
        raise CodiqError(
            f"The seeds gave only {summary.progress}, in {summary}\nThe same command goes on with more seeds (seeds=, "
            "limit=) or a larger target.chains. If most chains are too_hard or max_rounds, the band is out of reach."
        )
    return summary


async def generate_corpus(config: Config) -> ChainSummary:
    config, path = config.with_trained_generator(), config.run_dir / "corpus" / "chains.jsonl"
    log.info("Generator: %s", " at ".join([config.generator.model, *config.generator.url[:1]]))
    closed, has_target = jobs.is_closed(path), bool(config.target.band or config.target.questions)
    if closed and has_target:
        raise CodiqError(f"{path} is from an earlier version of codiq-rl. Give target.* a run_dir= of its own.")
    if not closed:
        preflight.check_machine(config, Evolver.roles(config))
    with storage.locked(path.parent):
        seeds = prepare_seeds(config)
        if closed:
            return sum_up_closed(CurrentChains(path, seeds), config, "build_curriculum takes its chains as they are.")
        if has_target:
            return await _reach_target(config, seeds, path)
        summary = ChainSummary()
        await _evolve(config, seeds, path, summary)
        return summary


async def main(config: Config) -> None:
    path = config.run_dir / "corpus" / "chains.jsonl"
    if config.dry_run:
        config = config.with_trained_generator()
        return cli.print_plan(config, *Evolver.sections(config), stage="generate_corpus", writes=str(path))
    summary = await generate_corpus(config)
    print(f"{path}: {summary}")
    if summary.best:
        print(f"\nThe chain with the most harder rounds:\n\n{show(summary.best)}")
    return None


if __name__ == "__main__":
    cli.run(main, keys="seeds limit target student.model student.url generator.model evolution.max_rounds token_cap")
