"""The seeds and the questions that CoDiQ-Bench compares on."""

import heapq
import logging
import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import get_args

from codiq_rl import storage
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.batch import describe_files
from codiq_rl.records import Chain, Domain, Seed
from data_prep.frontier import mined_seeds
from data_prep.seeds import current_seeds, load_seeds
from data_prep.tables import expand, read_rows

log = logging.getLogger(__name__)


def draw_seeds(config: Config) -> list[Seed]:
    """The seeds with the lowest ids in each domain. An id is a hash of the text, so the files' order plays no part."""
    mined, pool = mined_seeds(config.run_dir / "frontier"), current_seeds(config) or []
    if not config.seeds and all(seed.source == "builtin" for seed in pool):  # The run may have taken only a few.
        pool = load_seeds(["builtin"], domain=config.domain)
    pool = sorted((seed for seed in pool if seed.id not in mined), key=lambda seed: seed.id)
    if not pool:
        raise CodiqError(
            f"{config.run_dir} has mined every seed, so the generator may have trained on it. Name others in seeds=."
        )
    wanted = math.ceil((config.limit or 200) / 2)
    seeds = [seed for domain in get_args(Domain) for seed in [s for s in pool if s.domain == domain][:wanted]]
    if len(seeds) < 2 * wanted:
        log.warning("Only %d seeds can be drawn, not %d of each domain. Name more in seeds=.", len(seeds), wanted)
    return seeds[: config.limit]


def draw_set(name: str, size: int, question_key: Sequence[str]) -> list[str]:
    """By the same rule. A chains file gives each chain's last accepted question."""
    if name.endswith(".jsonl") and any(row.find("stop_reason") for row in islice(read_rows(name), 1)):
        paths = [Path(path) for path in expand(name)]
        for note in describe_files(paths):
            log.warning("%s: %s", name, note)
        chains = (chain for path in paths for chain in storage.read_records(path, Chain))
        questions = (chain.questions[-1] for chain in chains if chain.rounds)
    else:
        questions = (seed.question for seed in load_seeds([name], question_key=question_key))
    if not (drawn := heapq.nsmallest(size, questions, key=storage.digest)):
        raise CodiqError(f"{name} holds no accepted question to rank.")
    return drawn
