"""What the report says about a file of chains. The file is streamed, and only the chains for reading are kept."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from codiq_rl import storage
from codiq_rl.evolution.batch import CurrentChains, describe_files
from codiq_rl.jobs import settings_file
from codiq_rl.records import Band, Chain, Round, Seed, StopReason, Usage


def outcomes(chain: Chain) -> list[str]:
    """Of each accepted round."""
    found = ["harder" if accepted.is_harder else "tie" for accepted in chain.rounds]
    if chain.reached_band:
        found[-1] = StopReason.IN_BAND
    return found


class Mean:
    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total += value
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class RoundStatistics:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.delta, self.confidence, self.tokens = Mean(), Mean(), Mean()
        """Over the accepted questions."""

    @property
    def accepted(self) -> int:
        return self.outcomes["harder"] + self.outcomes["tie"]

    def add(self, accepted: Round) -> None:
        self.outcomes["harder" if accepted.is_harder else "tie"] += 1
        self.delta.add(accepted.delta)
        self.confidence.add(accepted.confidence)
        self.tokens.add(accepted.tokens)


class ChainFile:
    """The statistics of a file's chains, or of those of `seeds`."""

    def __init__(self, path: Path, seeds: Iterable[Seed] | None = None) -> None:
        self.path = path
        self._current = None if seeds is None else CurrentChains(path, seeds)
        self.stops: Counter[str] = Counter()
        self.rounds: dict[int, RoundStatistics] = defaultdict(RoundStatistics)
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self.band: Band | None = None
        self.in_band = self.retries = 0
        self.seed_rate = Mean()
        """The student's pass rate on the seeds."""
        self.answered = 0
        """Harder questions for which the judges' solver agreed on an answer."""
        self.succeeded: dict[str, bool] = {}
        """By seed: whether its first chain reached the band or, with no band, a harder question."""
        for chain in self:
            self._add(chain)
        self.notes = describe_files([path]) + (self._current.notes if self._current else [])
        self.threshold = storage.read_settings(settings_file(path)).get("judges.threshold")

    def __iter__(self) -> Iterator[Chain]:
        return iter(self._current or storage.read_records(self.path, Chain))

    def _add(self, chain: Chain) -> None:
        self.stops[chain.stop_reason] += 1
        self.band = chain.band or self.band
        self.in_band += chain.reached_band
        self.retries += len(chain.retried)
        for role, usage in chain.usage.items():
            self.usage[role] += usage
        for number, accepted in enumerate(chain.rounds, 1):
            self.rounds[number].add(accepted)
            self.answered += accepted.is_harder and accepted.gold is not None
        if chain.rejected:
            self.rounds[len(chain.rounds) + 1].outcomes[chain.stop_reason] += 1
        if chain.number == 0:  # Further chains would favour the run that grew more of them.
            self.succeeded[chain.seed.id] = chain.succeeded
            self.seed_rate.add(chain.seed_rate.value if chain.seed_rate else None)

    @property
    def chains(self) -> int:
        return self.stops.total()

    @property
    def accepted(self) -> int:
        return sum(statistics.accepted for statistics in self.rounds.values())

    @property
    def harder(self) -> int:
        return sum(statistics.outcomes["harder"] for statistics in self.rounds.values())

    @property
    def goal(self) -> str:
        return "brought into the band" if self.band else "made harder"


class Sample:
    """`size` of the chains that hold every word of `find`, the best first."""

    def __init__(self, file: ChainFile, size: int, find: str = "") -> None:
        self.matching = 0
        groups: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
        words = find.casefold().split()
        for index, chain in enumerate(file):
            text = searched_text(chain).casefold() if words else ""
            if all(word in text for word in words):
                self.matching += 1
                group = groups[chain.seed.domain, chain.stop_reason]
                insort(group, (chain.id, index))
                del group[size:]

        # In turn from each domain and stop reason, so that the rare ones can be looked at too.
        turns = zip_longest(*(groups[key] for key in sorted(groups)))
        indices = [index for turn in turns for _, index in filter(None, turn)]
        chosen = set(indices[:size])
        self.chains = [chain for index, chain in enumerate(file) if index in chosen]
        self.chains.sort(key=lambda chain: (chain.reached_band, chain.harder_rounds), reverse=True)


def searched_text(chain: Chain) -> str:
    """What `find=` and the page's search box look through."""
    rejected = [chain.rejected.question] if chain.rejected else []
    return "\n".join([chain.id, *chain.questions, *rejected])
