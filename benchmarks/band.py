"""Does a band hold on fresh samples, and what does steering save over plain chains that are filtered afterwards?

    python -m codiq_rl.generate_corpus recipe=band_smol_cpu run_dir=runs/band seeds=FILE target.questions=100
    python benchmarks/band.py recipe=band_smol_cpu run_dir=runs/band plain_tokens=500000

The plain chains are the paper's, from the same seeds. Each harder question in them is then verified and measured by
the judges that steering uses, so both sides count the same kind of question. Both parts resume.
"""

import json
from statistics import fmean

from codiq_rl import cli, storage
from codiq_rl.config import Config
from codiq_rl.evolution.batch import ChainStart
from codiq_rl.evolution.chain import Evolver
from codiq_rl.grading.gold import parse_gold
from codiq_rl.jobs import current_job, run_jobs
from codiq_rl.judges import Judges
from codiq_rl.records import Chain, PassRate, Record
from codiq_rl.roles import open_models
from codiq_rl.solving import Solver
from data_prep.corpus import CorpusSummary
from data_prep.seeds import current_seeds


class Settings(Config):
    plain_tokens: int = 0
    """Tokens to spend on plain chains."""
    fresh: int = 16
    """New replies of the student's to each question."""


class Fresh(Record):
    id: str
    rate: PassRate


async def fresh_rates(config, judges, questions):
    student, rates = Solver(judges.student.student.model, judges.solving.solver.grader, config.seed + 1), []

    async def measure(question):
        asked = (question.question, question.interface, parse_gold(question.gold))
        drawn = await student.attempt(*asked, range(config.fresh), as_student=True)
        return Fresh(id=question.id, rate=PassRate(right=drawn.votes, samples=drawn.samples))

    journal, settings = config.run_dir / "band" / "fresh.jsonl", student.settings | {"samples": config.fresh}
    options = {"concurrency": 4, "total": len(questions), "unit": "question", "observe": rates.append}
    await run_jobs(questions, measure, journal=journal, kind=Fresh, settings=settings, **options)
    return [fresh.rate.value for fresh in rates]


async def filtered_afterwards(config, plain, judges):
    summary = CorpusSummary(config)

    async def evolve(start):
        chain, rounds = await plain.evolve(*start), []
        judges.solving.trust(chain.seed)
        for previous, accepted in zip(chain.questions, chain.rounds, strict=False):
            if accepted.delta:
                accepted = await judges.solving.review(previous, accepted, chain.seed.domain)
                if not accepted.rejection:
                    accepted = await judges.student.review(previous, accepted, chain.seed.domain)
            rounds.append(accepted.model_copy(update={"delta": 0.0}) if accepted.rejection else accepted)
        measured = {"rounds": rounds, "band": config.target.band, "usage": dict(current_job.get().usage)}
        return chain.model_copy(update=measured)

    await run_jobs(
        [ChainStart(seed) for seed in current_seeds(config)],
        evolve,
        journal=config.run_dir / "band" / "plain.jsonl",
        kind=Chain,
        settings=plain.settings,
        concurrency=config.evolution.concurrency,
        total=None,
        unit="chain",
        observe=summary.add,
        is_enough=lambda: summary.tokens >= config.plain_tokens,
    )
    return summary


async def main(config):
    steered, questions = CorpusSummary(config), []
    for chain in storage.read_records(config.run_dir / "corpus" / "chains.jsonl", Chain):
        steered.add(chain)
        questions += steered.latest
    unsteered = config.with_keys({"target.band": None})
    async with (
        open_models(config, *Evolver.roles(config)) as models,
        Judges(config, models) as judges,
        Judges(unsteered, models) as plain_judges,
    ):
        rates = await fresh_rates(config, judges, questions)
        plain = await filtered_afterwards(config, Evolver(unsteered, models["generator"], plain_judges), judges)
    low, high = config.target.band
    figures = {
        "band": config.target.band,
        "fresh_pass_rate": fmean(rates) if rates else None,
        "within_a_tenth": fmean(low - 0.1 <= rate <= high + 0.1 for rate in rates) if rates else None,
    }
    for name, summary in (("steered", steered), ("plain", plain)):
        per_million = 1e6 * summary.found / summary.tokens if summary.tokens else None
        figures[name] = {"questions": summary.found, "tokens": summary.tokens, "per_million": per_million}
    print(json.dumps(figures))


if __name__ == "__main__":
    cli.run(main, Settings)
