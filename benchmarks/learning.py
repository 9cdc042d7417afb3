"""Measures what training changed: the untrained and the trained generator, on seeds that mining never saw.

    make learn && python benchmarks/learning.py run_dir=runs/learn evolution.max_rounds=3

The recipe's judges decide the chains. Each first round then gets a second opinion, from the verifier's Yes or No and
the ranker, neither of which the CPU recipe's reward uses. It resumes, and takes the commands' keys.
"""

import json
import random
from statistics import fmean

from codiq_rl import cli, storage
from codiq_rl.analysis.calibration import estimate, share
from codiq_rl.evolution.batch import evolve_all
from codiq_rl.evolution.chain import Evolver
from codiq_rl.evolution.round import judge_round
from codiq_rl.jobs import run_jobs
from codiq_rl.judges import Judges
from codiq_rl.llm import Model, Reply
from codiq_rl.llm.local import LocalEngine
from codiq_rl.records import Chain, Record
from codiq_rl.roles import open_models
from data_prep.seeds import load_seeds

SECOND = {"solvability": "token", "threshold": 0.85, "difficulty": "llm", "solve": "none"}
"""SmolLM3-3B leans towards Yes, hence the threshold."""


class Opinion(Record):
    id: str
    valid: bool
    harder: bool


async def measure(config, models, seeds, folder):
    async with Judges(config, models) as judges:
        evolver = Evolver(config, models["generator"], judges)
        await evolve_all(evolver, seeds, folder / "chains.jsonl")
    found = {chain.id: chain for chain in storage.read_records(folder / "chains.jsonl", Chain)}
    chains, opinions = [found[seed.id] for seed in seeds], {}
    second = Judges(config.model_copy(update={"judges": config.judges.model_copy(update=SECOND)}), models)

    async def ask(chain):
        first = chain.rounds[0] if chain.rounds else chain.rejected
        reply = Reply(text=first.question, cut_off=first.rejection == "cut_off")
        earlier, domain = [chain.seed.question], chain.seed.domain
        judged = await judge_round(reply, earlier, domain, second, evolver.prompt.conversation(earlier, domain))
        return Opinion(id=chain.id, valid=judged.delta is not None, harder=(judged.delta or 0) > 0)

    await run_jobs(
        chains,
        ask,
        journal=folder / "opinions.jsonl",
        kind=Opinion,
        settings=second.settings,
        concurrency=8,
        total=len(chains),
        unit="opinion",
        observe=lambda opinion: opinions.update({opinion.id: opinion}),
    )
    return chains, {
        **share("first_round_harder", list(map(harder, chains))),
        **share("valid_by_second", [opinion.valid for opinion in opinions.values()]),
        **share("harder_by_second", [opinion.harder for opinion in opinions.values()]),
        **share("harder_by_both", [opinion.harder and harder(found[id]) for id, opinion in opinions.items()]),
        **estimate("rounds", fmean, [len(chain.rounds) for chain in chains]),
        **estimate("harder_rounds", fmean, [chain.harder_rounds for chain in chains]),
    }


def harder(chain):
    return bool(chain.rounds) and chain.rounds[0].is_harder


async def main(config):
    mined = {chain.id for chain in storage.read_records(config.run_dir / "frontier" / "chains.jsonl", Chain)}
    seeds = [seed for seed in load_seeds(config.seeds or ["builtin"]) if seed.id not in mined][: config.limit]
    chains, result = {}, {"seeds": len(seeds)}
    async with open_models(config, *Judges.roles(config, every=True)) as models:
        for name, role in {"untrained": config.generator, "trained": config.with_trained_generator().generator}.items():
            generator = Model("generator", role, LocalEngine(role))
            await generator.engine.start()
            folder = config.run_dir / "learning" / name
            chains[name], result[name] = await measure(config, models | {"generator": generator}, seeds, folder)

    rewarded = list(filter(harder, chains["trained"]))
    for chain in random.Random(0).sample(rewarded, min(20, len(rewarded))):
        print(f"\n{chain.seed.question}\n  -> {chain.rounds[0].question}")
    gains = [len(after.rounds) - len(before.rounds) for before, after in zip(*chains.values(), strict=True)]
    print(json.dumps(result | estimate("gain_in_rounds", fmean, gains)))


if __name__ == "__main__":
    cli.run(main)
