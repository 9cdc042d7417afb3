"""Speculative decoding without a second model: guesses that a reply goes on as its last few tokens did before.

A step reads all the weights however few tokens it computes, so checking a guess is cheap while few requests run. The
model still samples every token, and a wrong guess is thrown away, so replies have the same distribution either way.
"""

from collections import Counter
from collections.abc import Iterator
from weakref import WeakValueDictionary

ORDERS = (12, 6, 3, 2, 1)
"""The lengths of the n-grams that are looked up."""
LONGEST_DRAFT = 8
STEP_COST = 24
"""What a step costs before it computes anything, in tokens that could be computed in that time."""
MOST_NGRAMS = 200_000

Source = tuple[bool, int]
"""Whether a guess comes from the request's own prompt and the replies to it, and the length of its n-gram."""


def evened(drafts: list[list[int]]) -> list[list[int]]:
    """Cut to the length that a quarter of them reach, since attention pads every request to the longest."""
    lengths = sorted(map(len, drafts), reverse=True)
    return [draft[: lengths[(len(lengths) - 1) // 4]] for draft in drafts]


class Followers(dict[int, int]):
    """By the hash of an n-gram, the token that last came after it."""

    def add(self, before: list[int], token: int) -> None:
        for order in ORDERS:
            self[hash(tuple(before[-order:]))] = token


class Drafter:
    """Learns from all replies what follows what, and how often each source of guesses is right."""

    def __init__(self) -> None:
        self._by_prompt: WeakValueDictionary[tuple[int, ...], Followers] = WeakValueDictionary()
        self._anywhere = Followers()
        self._tried: Counter[Source] = Counter()
        self._right: Counter[Source] = Counter()

    def followers(self, prompt: list[int]) -> Followers:
        """The prompt's own table, which lasts for as long as a request holds it."""
        found = self._by_prompt.get(tuple(prompt))
        if found is None:
            found = self._by_prompt[tuple(prompt)] = Followers()
            for end in range(1, len(prompt)):
                found.add(prompt[max(0, end - ORDERS[0]) : end], prompt[end])
        return found

    def learn(self, own: Followers, before: list[int], token: int) -> None:
        for source, guess in self._guesses(own, before):
            self._tried[source] += 1
            self._right[source] += guess == token
        if len(self._anywhere) > MOST_NGRAMS:
            self._anywhere.clear()
        own.add(before, token)
        self._anywhere.add(before, token)

    def draft(self, own: Followers, before: list[int], running: int) -> list[int]:
        """The next tokens, as far as they are likely enough to pay for themselves while so many requests run."""
        worth = running / (running + STEP_COST)
        draft: list[int] = []
        likelihood = 1.0
        while len(draft) < LONGEST_DRAFT:
            guesses = self._guesses(own, before + draft)
            rate, guess = max(((self._rate(source), guess) for source, guess in guesses), default=(0.0, 0))
            likelihood *= rate
            if likelihood <= worth:
                break
            draft.append(guess)
        return draft

    def _guesses(self, own: Followers, before: list[int]) -> Iterator[tuple[Source, int]]:
        """From each table, what followed the longest n-gram that it has."""
        for table in (own, self._anywhere):
            for order in ORDERS:
                if (guess := table.get(hash(tuple(before[-order:])))) is not None:
                    yield (table is own, order), guess
                    break

    def _rate(self, source: Source) -> float:
        return self._right[source] / (self._tried[source] + 2)
