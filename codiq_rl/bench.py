"""CoDiQ-Bench: compares generators, prompts, token budgets and question sets. Adds to run_dir/bench/results.json.

It draws 100 maths and 100 code seeds (or limit= in all) from seeds=, or else the run's, and none that it has mined.

python -m codiq_rl.bench 'seeds=[gsm8k,mbpp]' 'bench.prompts=[strategies,direct]' 'bench.budgets=[2000,8000]'
python -m codiq_rl.bench 'bench.generators=[]' 'bench.sets=[runs/default/corpus/chains.jsonl,aime.jsonl]'
"""

import logging
from collections import Counter
from itertools import product

from pydantic import Field, PositiveInt

from codiq_rl import cli, storage
from codiq_rl.analysis.bench_draws import draw_seeds, draw_set
from codiq_rl.analysis.bench_table import BenchResults, Entry, add_table, chain_columns, set_columns, within
from codiq_rl.analysis.difficulty_rank import rank
from codiq_rl.config import Config
from codiq_rl.config.section import OneOrMany, Section
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.batch import CurrentChains, evolve_all
from codiq_rl.evolution.chain import Evolver
from codiq_rl.evolution.prompts import Prompt
from codiq_rl.judges import Judges
from codiq_rl.planning.placement import place
from codiq_rl.records import Chain, Seed
from codiq_rl.roles import open_models

log = logging.getLogger(__name__)


class Bench(Section):
    generators: OneOrMany | None = None
    """Models to compare, each MODEL or MODEL@URL. By default generator.model and the run's trained generator."""
    prompts: OneOrMany = Field(default_factory=list)
    """Prompts to compare. By default evolution.prompt."""
    budgets: list[PositiveInt] = Field(default_factory=list)
    """Token budgets for a chain, each a further row. They cost no further generation."""
    sets: OneOrMany = Field(default_factory=list)
    """Question files, data sets or chains.jsonl files to rank beside the generators."""
    set_size: int = Field(100, ge=2)
    """Questions drawn from each set."""


class BenchConfig(Config):
    bench: Bench = Bench()


def generators(config: BenchConfig) -> dict[str, Config]:
    """The settings under which each generator runs, by its name."""
    if config.bench.generators is not None:
        parts = [name.partition("@http") for name in config.bench.generators]
        if len({model for model, _, _ in parts}) < len(parts):
            raise CodiqError("Two of bench.generators have the same model name. Serve them under different names.")
        roles = (
            config.generator.moved(model, [f"http{url}"] if at else config.generator.url) for model, at, url in parts
        )
        return {role.model: config.model_copy(update={"generator": role}) for role in roles}
    found: dict[str, Config] = {config.generator.model: config}
    if (trained := config.run_dir / "generator").is_dir():
        found.setdefault(str(trained), config.with_role("generator", model=str(trained), url=[]))
    return found


async def evolve(config: Config, prompts: list[str], seeds: list[Seed], judges: Judges) -> dict[str, list[Chain]]:
    """One generator's chains for each prompt. Other weights or settings get another folder, so nothing is mixed."""
    chains = {}
    async with open_models(config, "generator") as models:
        for prompt in prompts:
            log.info("Evolving with %s and the prompt %s.", config.generator.model, prompt)
            limits = config.evolution.model_copy(update={"prompt": prompt})
            evolver = Evolver(config.model_copy(update={"evolution": limits}), models["generator"], judges)
            path = config.run_dir / "bench" / "chains" / storage.digest(evolver.settings) / "chains.jsonl"
            await evolve_all(evolver, seeds, path)
            chains[prompt] = sorted(CurrentChains(path, seeds), key=lambda chain: chain.id)
    return chains


async def main(config: BenchConfig) -> None:
    writers = ["generator"] if any(not each.generator.url for each in generators(config).values()) else []
    config = place(config, [*writers, *Judges.roles(config, every=True)])  # They are up at the same time.
    contenders, prompts = generators(config), config.bench.prompts or [config.evolution.prompt]
    for prompt in prompts:
        Prompt.load(prompt)  # A mistyped name should fail before the hours of generation.
    seeds = draw_seeds(config) if contenders else []
    sets = {"the seeds": [seed.question for seed in seeds]} if seeds else {}
    sets |= {name: draw_set(name, config.bench.set_size, config.question_key) for name in config.bench.sets}
    if not contenders and len(sets) < 2:
        raise CodiqError("Ranks are relative: name a generator in bench.generators, or two sets in bench.sets.")
    if config.dry_run:
        sizes = {name: len(questions) for name, questions in sets.items()}
        cli.print_plan(config, "verifier", "judges", generators=list(contenders), prompts=prompts, sets=sizes)
        return

    folder = config.run_dir / "bench"
    runs: dict[tuple[str, str, int | None], list[Chain]] = {}
    with storage.locked(folder):
        async with open_models(config, *Judges.roles(config, every=True)) as models, Judges(config, models) as judges:
            for name, settings in contenders.items():
                chains = await evolve(settings, prompts, seeds, judges)
                for prompt, budget in product(prompts, [*sorted(config.bench.budgets), config.evolution.token_budget]):
                    runs[name, prompt, budget] = [within(chain, budget) for chain in chains[prompt]]
            given = {question for questions in sets.values() for question in questions}
            pool = given | {chain.questions[-1] for run in runs.values() for chain in run}
            standings = await rank(pool, given, judges, folder / "ranks", config.evolution.concurrency)

        entries = [Entry(name=name, size=len(qs), columns=set_columns(qs, standings)) for name, qs in sets.items()]
        entries += [
            Entry(name=name, prompt=prompt, budget=budget, size=len(run), columns=chain_columns(run, standings))
            for (name, prompt, budget), run in runs.items()
        ]
        questions = [[chain.questions for chain in run] for run in runs.values()]
        results = BenchResults(
            format=2,
            seeds=Counter(seed.domain for seed in seeds),
            judges=judges.settings,
            entries=entries,
            comparison=storage.digest(judges.settings, sets, list(runs), questions),
        )
        add_table(folder / "results.json", results)
    print(cli.aligned(results.table()))
    print(f"Brackets are 95% intervals. Saved in {folder}/results.json.")


if __name__ == "__main__":
    cli.run(main, BenchConfig, keys="seeds limit generator.model")
