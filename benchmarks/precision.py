"""Compares 8-bit weights with exact ones on the same rows: the probe's solvability AUROC, and the solver's accuracy.

    python benchmarks/precision.py solvability=umwp.jsonl problems=gsm8k.jsonl run_dir=runs/precision

The solver is asked as it is for a reward, and answers greedily. McNemar's exact test compares the questions that only
one precision got right. It resumes, and takes the commands' keys.
"""

import json
from statistics import fmean

from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from codiq_rl import cli, storage
from codiq_rl.analysis.calibration import estimate
from codiq_rl.config import Config
from codiq_rl.grading.grader import Grader
from codiq_rl.jobs import run_jobs
from codiq_rl.judges.value import Head, ValueNetwork
from codiq_rl.llm import Model
from codiq_rl.llm.local import LocalEngine
from codiq_rl.records import Record
from codiq_rl.solving.maths import MathsQuestion
from data_prep.labelled import read_solvability
from data_prep.problems import load_problems


class Settings(Config):
    solvability: str
    """A file of questions that are labelled solvable or not."""
    problems: str
    """An evaluation set's name or file."""
    solvability_limit: int = 400
    problems_limit: int = 200


class Question(Record):
    id: str
    text: str


class Outcome(Record):
    id: str
    value: float


async def outcomes(items, measure, journal, settings, concurrency):
    """What `measure` gives for each item, in the items' order."""
    found = {}

    async def work(item):
        return Outcome(id=item.id, value=await measure(item))

    await run_jobs(
        items,
        work,
        journal=journal,
        kind=Outcome,
        settings=settings,
        concurrency=concurrency,
        total=len(items),
        unit="question",
        observe=lambda outcome: found.update({outcome.id: outcome.value}),
    )
    return [found[item.id] for item in items]


async def measure(config, quantize, questions, problems, grader):
    """The probability that each question is solvable, and whether each problem was solved."""
    role = config.solver.model_copy(update={"quantize": quantize, "temperature": 0})
    model, folder = Model("solver", role, LocalEngine(role)), config.run_dir / "precision" / quantize
    await model.engine.start()
    network = ValueNetwork(model, Head.load(config.judges.head, role.model))

    async def probe(question):
        return (await network.scores(question.text)).solvable

    async def solve(problem):
        request = MathsQuestion(problem.question, grader, brief=True).request
        reply = await model.chat([{"role": "user", "content": request}])
        return not reply.cut_off and await grader.grade(reply.text, problem.gold)

    settings = model.settings | {"head": network.head.digest}
    probabilities = await outcomes(questions, probe, folder / "solvability.jsonl", settings, role.concurrency)
    solved = await outcomes(problems, solve, folder / "answers.jsonl", model.settings, role.concurrency)
    await model.engine.close()
    return probabilities, solved


def auroc_gain(labels, exact, int8):
    return roc_auc_score(labels, int8) - roc_auc_score(labels, exact)


async def main(config):
    rows = read_solvability(config.solvability, (), None)[: config.solvability_limit]
    questions = [Question(id=storage.digest(row.question), text=row.question) for row in rows]
    labels, problems = [row.label for row in rows], load_problems(config.problems, config.problems_limit)
    async with Grader(config.grading) as grader:
        int8_scores, int8_solved = await measure(config, "int8", questions, problems, grader)
        exact_scores, exact_solved = await measure(config, "none", questions, problems, grader)

    gains = [int8 - exact for int8, exact in zip(int8_solved, exact_solved, strict=True)]
    only_int8, only_exact = gains.count(1), gains.count(-1)
    result = {
        "auroc_int8": round(roc_auc_score(labels, int8_scores), 4),
        "auroc_exact": round(roc_auc_score(labels, exact_scores), 4),
        **estimate("auroc_gain", auroc_gain, labels, exact_scores, int8_scores),
        "accuracy_int8": fmean(int8_solved),
        "accuracy_exact": fmean(exact_solved),
        "only_int8": only_int8,
        "only_exact": only_exact,
        "p_value": round(binomtest(only_int8, only_int8 + only_exact).pvalue, 3) if any(gains) else 1.0,
        "questions": len(questions),
        "problems": len(problems),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    cli.run(main, Settings)
