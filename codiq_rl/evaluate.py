"""Scores a model on evaluation sets with the reward's graders, and compares it with a baseline problem by problem.

Adds to run_dir/evaluation/results.json, and keeps every response in a folder for each model. The same command resumes;
more sets, problems or samples reuse the responses that are there. student.max_tokens and the like set the sampling.
"""

from pathlib import Path
from typing import Any, get_args

from pydantic import model_validator

from codiq_rl import cli, storage
from codiq_rl.analysis.answering import Answers, answer_all, set_result
from codiq_rl.analysis.evaluations import EvaluationResults, add_results, show
from codiq_rl.config import Config, Role
from codiq_rl.config.grading import Evaluation
from codiq_rl.config.student import Curriculum, student_folder
from codiq_rl.errors import CodiqError
from codiq_rl.grading.grader import Grader
from codiq_rl.llm import weights
from codiq_rl.roles import open_models
from data_prep.problems import Problem, load_problems


class EvaluateConfig(Config, Evaluation):
    @model_validator(mode="before")
    @classmethod
    def _needs_no_student(cls, values: dict[str, Any]) -> dict[str, Any]:
        student = values.get("student") or {}
        if values.get("model") and isinstance(student, dict):
            return values | {"student": {"model": values["model"]} | student}
        return values


def _trained_student(config: Config) -> Path | None:
    """The student that this run has trained in `curriculum.order`, or else its only one."""
    wanted = student_folder(config.run_dir, config.curriculum.order)
    if wanted.is_dir():
        return wanted
    orders = get_args(Curriculum.model_fields["order"].annotation)
    others = [folder for order in orders if (folder := student_folder(config.run_dir, order)).is_dir()]
    named = config.given("curriculum.order") or config.curriculum.order != "levels"
    if named or len(others) > 1:
        found = "".join(f" There is {folder}." for folder in others)
        raise CodiqError(f"{wanted} does not exist.{found} Say what to score with model= or curriculum.order=.")
    return others[0] if others else None


def _roles(config: Config, options: Evaluation) -> list[Role]:
    """The model, and the baseline if there is one."""
    if not (config.student or options.model):
        raise CodiqError(f"Recipe {config.recipe} names no student. Say what to score with model=.")
    student = config.student or Role(model=str(options.model))
    if student.temperature == 0 and options.samples > 1:
        raise CodiqError("student.temperature is 0, so all samples would be the same. Set samples=1.")
    trained = None if options.model or options.url else _trained_student(config)
    untrained = student.model
    if trained and (trained / weights.ORIGIN).exists() and not config.given("student.model"):
        untrained = (trained / weights.ORIGIN).read_text(encoding="utf-8").strip()
    places = [(options.model or str(trained or student.model), options.url)]
    if options.baseline != "none" and (options.baseline or options.baseline_url or trained):
        places.append((options.baseline or untrained, options.baseline_url))
    return [student.moved(model, url or (student.url if model == student.model else [])) for model, url in places]


async def _answer(config: Config, role: Role, problems: list[Problem], samples: int) -> tuple[str, Answers]:
    judged = any(problem.gold.kind == "judged" for problem in problems)
    names = ["student", "verifier"] if judged else ["student"]
    async with (
        open_models(config.model_copy(update={"student": role}), *names) as models,
        Grader(config.grading, models.get("verifier")) as grader,
    ):
        return await answer_all(config, models["student"], grader, problems, samples)


async def evaluate(config: Config, options: Evaluation) -> EvaluationResults:
    """Scores the model and then the baseline, and adds the results to run_dir/evaluation/results.json."""
    roles = _roles(config, options)
    columns: dict[str, Any] = {"question_key": config.question_key, "answer_key": options.answer_key}
    sets = {name: load_problems(name, config.limit, judged=options.judged, **columns) for name in options.sets}
    problems = [problem for found in sets.values() for problem in found]
    if any(problem.gold.kind in ("cases", "check") for problem in problems):
        async with Grader(config.grading) as grader:
            await grader.require_sandbox()
    folder = config.run_dir / "evaluation"
    with storage.locked(folder):
        scored = [await _answer(config, role, problems, options.samples) for role in roles]
        runs = [answers for _, answers in scored]
        results = EvaluationResults(
            format=2,
            responses=[name for name, _ in scored],
            model=roles[0].model,
            baseline=roles[1].model if roles[1:] else None,
            samples=options.samples,
            sets={name: set_result(name, found, runs, options.samples) for name, found in sets.items()},
        )
        add_results(folder / "results.json", results)
    return results


async def main(config: EvaluateConfig) -> None:
    path = config.run_dir / "evaluation" / "results.json"
    if config.dry_run:
        roles = [role.model_dump(mode="json") for role in _roles(config, config)]
        models = dict(zip(("model", "baseline"), roles, strict=False))
        cli.print_plan(config, "sets", "samples", "limit", "grading", stage="evaluate", **models, writes=str(path))
    else:
        print(f"{show(await evaluate(config, config))}\nWrote {path}.")


if __name__ == "__main__":
    cli.run(main, EvaluateConfig, keys="limit student.max_tokens token_cap")
