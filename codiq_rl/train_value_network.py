"""Fits the value network's head on a frozen model's hidden states, and writes run_dir/value_network/head.safetensors.

python -m codiq_rl.train_value_network labels=math.jsonl judges.value.model=Qwen/Qwen3-8B recipe=grpo_qwen3_8b

States are cached in run_dir, so an interrupted run resumes and a second fit is quick.
"""

import json

from pydantic import Field

from codiq_rl import cli, storage
from codiq_rl.analysis import head_fitting
from codiq_rl.analysis.head_fitting import FEWEST_ROWS
from codiq_rl.config import Config
from codiq_rl.config.section import OneOrMany
from codiq_rl.errors import CodiqError
from codiq_rl.judges import value
from codiq_rl.roles import open_models
from data_prep.labelled import read_difficulty, read_variants
from data_prep.seeds import load_seeds


class ValueConfig(Config):
    labels: str | None = None
    """Questions with a difficulty, level or pass_rate column: a file, a glob or a data set name."""
    difficulty_key: str | None = None
    """The column that holds the difficulty; found by name if not given."""
    variants: str = "builtin"
    """A JSONL file of questions with harder and equally hard variants, or builtin."""
    solvable: OneOrMany = Field(default_factory=list)
    """Solvable questions: files or data set names. From these and spoiled copies, the head learns solvability."""
    layers: list[int] = Field(default_factory=list)
    """The layers to read, from 1. By default four, from a third to three fifths of the way up."""
    reasoning_tokens: int = Field(0, ge=0)
    """Also read states along this many tokens of the model's own reasoning. Judging then decodes them too."""
    held_out: float = Field(0.1, gt=0, le=0.5)
    """The share of the labelled questions that is kept out of the fit, to report on."""
    credit: str = ""
    """Whose labels these are. It is stored in the head."""


async def main(config: ValueConfig) -> None:
    if not (config.labels and config.judges.value):
        raise CodiqError("Name the labelled questions with labels=FILE, and the backbone with judges.value.model=NAME.")
    rows = read_difficulty(config.labels, config.question_key, config.difficulty_key)[: config.limit]
    if len(rows) < FEWEST_ROWS or len({row.label for row in rows}) < 2:
        raise CodiqError(f"A head needs {FEWEST_ROWS} questions or more, with different labels; got {len(rows)}.")
    variants = read_variants(config.variants, "fit")
    pairs, probing = head_fitting.pairs_of(variants), []
    if len({pair.harder for pair in pairs}) < 2:
        raise CodiqError(f"{config.variants} needs both harder and equally hard variants.")
    if config.solvable:
        seeds = load_seeds(config.solvable, domain=config.domain)[: config.limit]
        probing = head_fitting.probe_examples(seeds, variants)
    backbone, folder = config.judges.value.model, config.run_dir / "value_network"
    if config.dry_run:
        counts = {"questions": len(rows), "variants": len(pairs), "probe": len(probing)}
        cli.print_plan(config, "labels", stage=None, backbone=backbone, **counts)
        return

    texts = [text for pair in pairs for text in (pair.question, pair.variant)]
    texts += [row.question for row in rows] + [example.text for example in probing]
    with storage.locked(folder):
        async with open_models(config, "value") as models:
            layers = config.layers or head_fitting.default_layers(backbone)
            reading = value.Reading(backbone=backbone, layers=layers, reasoning_tokens=config.reasoning_tokens)
            states = await head_fitting.read_states(models["value"], reading, texts, folder / "features")
        head, figures = head_fitting.fit_head(rows, pairs, states, reading, config.held_out, config.credit)
        if probing:
            head, figures["probe"] = head_fitting.with_probe(head, probing, states)
        head.save(folder / "head.safetensors")
        storage.write_text(folder / "fit.json", json.dumps(figures, indent=2))
    print(json.dumps(figures))
    keys = f"judges.difficulty=hybrid judges.solvability={'probe' if probing else 'token'}"
    print(f"Use it with judges.head={folder / 'head.safetensors'} {keys}.")


if __name__ == "__main__":
    cli.run(main, ValueConfig, keys="judges.value.model")
