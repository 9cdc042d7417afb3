"""Evolving many seeds into a chains file, reading their chains back, and summing them up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codiq_rl import storage, upgrade
from codiq_rl.config import Config
from codiq_rl.errors import CodiqError
from codiq_rl.evolution.chain import Evolver
from codiq_rl.jobs import UNFINISHED_SHARE, is_closed, is_unfinished, run_jobs
from codiq_rl.records import Chain, Seed, Usage, chain_id


class ChainStart(NamedTuple):
    """A chain to be grown."""

    seed: Seed
    number: int = 0

    @property
    def id(self) -> str:
        return chain_id(self.seed, self.number)


class ChainSummary:
    """Sums chains up as they come. A subclass may also decide which to start, and when there are enough."""

    def __init__(self) -> None:
        self.stops: Counter[str] = Counter()
        self.rounds = self.harder = 0
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self.best: Chain | None = None

    def add(self, chain: Chain) -> None:
        self.stops[chain.stop_reason] += 1
        self.rounds += len(chain.rounds)
        self.harder += chain.harder_rounds
        for role, usage in chain.usage.items():
            self.usage[role] += usage
        self.best = max(self.best or chain, chain, key=lambda each: (each.harder_rounds, len(each.rounds)))

    @property
    def tokens(self) -> int:
        return sum(usage.total for usage in self.usage.values())

    def starts(self, seeds: Sequence[Seed]) -> Iterable[ChainStart]:
        return [ChainStart(seed) for seed in seeds]

    @property
    def is_enough(self) -> bool:
        return False

    @property
    def progress(self) -> str:
        return f"{self.harder:,} harder, {self.tokens:,} tokens"

    def __str__(self) -> str:
        chains = self.stops.total()
        return (
            f"{chains:,} chains, {self.rounds:,} accepted questions ({self.harder:,} harder, "
            f"{self.rounds - self.harder:,} tied), {self.rounds / max(chains, 1):.2f} rounds a chain\n"
            f"  stop reasons: {', '.join(f'{reason} {count:,}' for reason, count in self.stops.most_common())}"
        )


def show(chain: Chain) -> str:
    """A chain for reading in a terminal."""
    parts = [f"Seed ({chain.seed.domain}):\n{chain.seed.question}"]
    for number, accepted in enumerate(chain.rounds, 1):
        facts = f"confidence {accepted.confidence:.2f}, Δ {accepted.delta:+.2f}"
        if accepted.student:
            facts += f", the student solves {accepted.student.right} of {accepted.student.samples}"
        parts.append(f"Round {number} ({facts}):\n{accepted.question}")
    detail = f" ({chain.rejected.detail})" if chain.rejected and chain.rejected.detail else ""
    text = "\n\n".join([*parts, f"Stopped: {chain.stop_reason}{detail}"])
    return "".join(c for c in text if c.isprintable() or c in "\n\t")  # A model's text must not steer the terminal.


class CurrentChains:
    """Streams the chains of these seeds from a file that may hold others too: of seeds since deleted, edited or moved
    to another domain. Each chain gets its seed as that is now, so that a corrected answer reaches later stages."""

    def __init__(self, path: Path, seeds: Iterable[Seed]) -> None:
        self.path, self.seeds = path, {seed.id: seed for seed in seeds}
        self.used = self.left = 0
        self._evolved: set[str] = set()

    def includes(self, chain: Chain) -> bool:
        seed = self.seeds.get(chain.seed.id)
        return seed is not None and (seed.question, seed.domain) == (chain.seed.question, chain.seed.domain)

    def __iter__(self) -> Iterator[Chain]:
        self.used = self.left = 0
        for chain in storage.read_records(self.path, Chain):
            if self.includes(chain):
                self.used += 1
                self._evolved.add(chain.seed.id)
                yield chain.model_copy(update={"seed": self.seeds[chain.seed.id]})
            else:
                self.left += 1

    @property
    def missing(self) -> int:
        return len(self.seeds) - len(self._evolved)

    @property
    def notes(self) -> list[str]:
        """After a pass over the chains: where the file and the seeds differ."""
        notes = []
        if self.left:
            notes.append(f"Left out {self.left:,} chains whose seeds are not among the current ones.")
        if self.missing > 0:
            notes.append(f"{self.missing:,} of the {len(self.seeds):,} current seeds have no chain.")
        return notes


def describe_files(paths: Sequence[Path]) -> list[str]:
    """What whoever uses these files of chains together should know."""
    notes = []
    if any(map(is_unfinished, paths)):
        notes.append("The chains are a part only: the command that writes them has not finished.")
    if 0 < (earlier := sum(map(is_closed, paths))) < len(paths):
        notes.append(f"{earlier} of the {len(paths)} files of chains were judged by an earlier version's rules.")
    return notes


async def evolve_all(
    evolver: Evolver, seeds: Sequence[Seed], path: Path, summary: ChainSummary | None = None
) -> ChainSummary:
    """Adds to `path` the chains that `summary` asks for, by default one for each seed, and sums up these seeds'."""
    summary = summary or ChainSummary()
    starts = summary.starts(seeds)
    await run_jobs(
        starts,
        lambda start: evolver.evolve(*start),
        journal=path,
        kind=Chain,
        settings=evolver.settings,
        concurrency=evolver.limits.concurrency,
        total=len(starts) if isinstance(starts, list) else None,
        unit="chain",
        observe=summary.add,
        is_current=CurrentChains(path, seeds).includes,
        is_enough=lambda: summary.is_enough,
        progress=lambda: summary.progress,
    )
    return summary


def sum_up_closed(chains: CurrentChains, config: Config, remedy: str) -> ChainSummary:
    """In place of `evolve_all`, for a file from an earlier version. `remedy` says how to use one that is unfinished."""
    summary = ChainSummary()
    for chain in chains:
        summary.add(chain)
    if chains.missing > UNFINISHED_SHARE * len(chains.seeds):
        raise CodiqError(
            f"{chains.missing:,} of the {len(chains.seeds):,} seeds have no chain in {chains.path}. It is from an "
            f"earlier version of codiq-rl, whose verdicts can't be mixed with today's.\n{remedy} "
            f"To evolve seeds under today's rules, choose another run_dir= or move {chains.path.parent} away."
        )
    upgrade.use_as_it_is(chains.path, config)
    return summary
