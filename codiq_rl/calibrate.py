"""Measures the recipe's judges on labelled questions and on tricks, and writes run_dir/calibration.json.

python -m codiq_rl.calibrate
python -m codiq_rl.calibrate solvability=umwp.jsonl difficulty=math500.jsonl limit=300

With no file it counts how often each trick, and a really harder variant, is judged harder. limit is rows of each file.
"""

import json
from typing import Any

import yaml
from pydantic import Field

from codiq_rl import cli, storage
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.judges import Judges
from codiq_rl.roles import open_models
from data_prep import labelled


class CalibrateConfig(Config):
    solvability: str | None = None
    """Questions with a solvable or answerable column, or with an insufficient_question beside each."""
    solvable_key: str | None = None
    """The column that says whether a question is solvable; found by name if not given."""
    difficulty: str | None = None
    """Questions with a difficulty, level or pass_rate column."""
    difficulty_key: str | None = None
    """The column that holds the difficulty; found by name if not given."""
    pairs: int = Field(50, ge=0)
    """Pairs of unequally hard questions on which Δ and the ranker's position bias are measured."""
    variants: str | None = "builtin"
    """For the tricks: a JSONL file of questions and their variants, builtin, or null to skip them."""


async def main(config: CalibrateConfig) -> None:
    solvable, graded, variants = [], [], []
    if config.solvability:
        rows = labelled.read_solvability(config.solvability, config.question_key, config.solvable_key)
        solvable = rows[: config.limit]
    if config.difficulty:
        graded = labelled.read_difficulty(config.difficulty, config.question_key, config.difficulty_key)[: config.limit]
    if config.variants:
        variants = labelled.read_variants(config.variants, "check")[: config.limit]
    if not (solvable or graded or variants):
        raise CodiqError("Nothing to measure: give solvability=FILE, difficulty=FILE or variants=builtin.")
    if config.dry_run:
        counts = {"solvability": len(solvable), "difficulty": len(graded), "variants": len(variants)}
        cli.print_plan(config, "verifier", "ranker", "judges", rows=counts)
        return

    from codiq_rl.analysis.judge_trials import JudgeTrials, unequal_pairs  # scikit-learn takes a second to import.

    results: dict[str, Any] = {}
    async with open_models(config, *Judges.roles(config)) as models, Judges(config, models) as judges:
        if solvable:
            trials = JudgeTrials(config, judges, config.solvability)
            results["solvability"] = {"file": config.solvability} | await trials.solvability(solvable)
        if graded:
            trials = JudgeTrials(config, judges, config.difficulty)
            results["difficulty"] = {"file": config.difficulty}
            if judges.network or "ranker" in models:  # A user's own judge compares two questions, and scores none.
                results["difficulty"] |= await trials.scores(graded)
            results["difficulty"] |= await trials.pairs(unequal_pairs(graded)[: config.pairs])
        if variants:
            results["tricks"] = await JudgeTrials(config, judges, config.variants).tricks(variants)
    print(yaml.safe_dump(results, sort_keys=False, default_flow_style=None, width=120), end="")
    results["judges"] = {name: model.role.model for name, model in models.items()}
    results["judges"] |= judges.config.model_dump(mode="json", exclude={"value", "audit"}, exclude_none=True)
    results["judges"] |= {"threshold": judges.threshold, "margin": judges.margin}
    storage.write_text(config.run_dir / "calibration.json", json.dumps(results, indent=2))
    print(f"Wrote {config.run_dir / 'calibration.json'}.")


if __name__ == "__main__":
    cli.run(main, CalibrateConfig, keys="limit verifier.model verifier.url")
