"""Keys and values of token sequences seen before, in a radix tree of bounded size."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor

from codiq_rl.prefixes import common_length


@dataclass(eq=False)
class _Node:
    tokens: list[int]
    cache: Tensor
    """[..., tokens, width]"""
    siblings: dict[int, _Node]
    children: dict[int, _Node] = field(default_factory=dict)


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._roots: dict[int, _Node] = {}
        self._by_age: OrderedDict[_Node, None] = OrderedDict()  # A node is always younger than its children.

    def _walk(self, tokens: list[int]) -> Iterator[tuple[_Node, int]]:
        level, start = self._roots, 0
        while start < len(tokens) and (node := level.get(tokens[start])):
            matched = common_length(node.tokens, tokens[start : start + len(node.tokens)])
            yield node, matched
            if matched < len(node.tokens):
                return
            level, start = node.children, start + matched

    def find(self, tokens: list[int]) -> list[Tensor]:
        """The keys and values of the longest known prefix of `tokens`, in pieces."""
        return [node.cache[..., :matched, :] for node, matched in self._walk(tokens)]

    def add(self, tokens: list[int], cache: Tensor) -> None:
        """Remembers `tokens`, then forgets what was added longest ago until the rest fits."""
        tokens = tokens[: self.capacity]
        steps = list(self._walk(tokens))
        path, known = [node for node, _ in steps], sum(matched for _, matched in steps)
        if known < len(tokens):
            if steps and steps[-1][1] < len(path[-1].tokens):
                path[-1] = self._split(*steps[-1])
            level = path[-1].children if path else self._roots
            level[tokens[known]] = _Node(tokens[known:], cache[..., known : len(tokens), :].clone(), level)
            path.append(level[tokens[known]])
            self.size += len(tokens) - known
        for node in reversed(path):
            self._by_age[node] = None
            self._by_age.move_to_end(node)
        self._shrink(self.capacity)

    def limit(self, capacity: int) -> None:
        self.capacity = capacity
        self._shrink(capacity)

    def clear(self) -> None:
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        while self.size > size:
            leaf, _ = self._by_age.popitem(last=False)
            del leaf.siblings[leaf.tokens[0]]
            self.size -= len(leaf.tokens)
            leaf.cache = leaf.cache.new_empty(0)  # Nodes refer to each other, so they would linger until a collection.

    @staticmethod
    def _split(node: _Node, at: int) -> _Node:
        head = _Node(node.tokens[:at], node.cache[..., :at, :].clone(), node.siblings, {node.tokens[at]: node})
        node.siblings[head.tokens[0]] = head
        node.tokens, node.cache, node.siblings = node.tokens[at:], node.cache[..., at:, :].clone(), head.children
        return head
