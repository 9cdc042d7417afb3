"""Attention for one step of the engine: prompts being read, and sequences that each write a token or a few."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from codiq_rl.prefixes import common_length

_STRIDE = 32
"""Rows grow by this many tokens at a time."""


class Attention(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [heads, tokens, width] each, with the query already scaled, to [tokens, heads, width]."""


@dataclass
class Prefill:
    """A prompt whose first `known` tokens already have their keys and values in `cache`."""

    cache: Tensor
    known: int

    def __len__(self) -> int:
        return self.cache.shape[-2] - self.known

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.cache[layer]
        keys[:, self.known :], values[:, self.known :] = key, value
        if len(self) == 1:  # Query heads that use the same keys can stand in for tokens, which is much quicker.
            grouped = query.reshape(1, len(keys), -1, query.shape[-1])
            return scaled_dot_product_attention(grouped, keys[None], values[None], scale=1.0).flatten(1, 2)
        mask = causal_lower_right(len(self), keys.shape[1])
        result = scaled_dot_product_attention(query[None], keys[None], values[None], mask, scale=1.0, enable_gqa=True)
        return result[0].transpose(0, 1)


class Decode:
    """The keys and values of all running sequences: one copy of the prefix common to all, and a row each for the rest.

    Both are dense, so a step's attention is a few batched matrix products however many sequences run.
    """

    def __init__(self, empty: Tensor) -> None:
        self.prefix: list[int] = []
        self.lengths: list[int] = []
        self._shared = empty  # [layers, 2, heads, tokens, width]
        self._rows = [layer[:, None][:, :0] for layer in empty]  # [2, rows, heads, tokens, width] each

    def __len__(self) -> int:
        """The tokens of this step."""
        return len(self._real)

    @property
    def size(self) -> int:
        """The tokens that it has room for."""
        _, rows, _, room, _ = self._rows[0].shape
        return len(self.prefix) + rows * room

    def add(self, sequences: list[tuple[list[int], Tensor]]) -> None:
        if not self.lengths:
            self.prefix, self._shared = sequences[0]
        keep = min(common_length(self.prefix, tokens) for tokens, _ in sequences)
        released, first = self._shared[..., keep:, :], len(self.lengths)
        self.prefix, self._shared = self.prefix[:keep], self._shared[..., :keep, :].contiguous()
        lengths = [n + released.shape[-2] for n in self.lengths] + [len(tokens) - keep for tokens, _ in sequences]
        _, rows, _, room, _ = self._rows[0].shape
        if released.numel() or len(lengths) > rows or max(lengths) > room:
            self._resize(len(lengths), max(lengths), released)
        self.lengths = lengths
        for row, (_, cache) in enumerate(sequences, first):
            for stored, new in zip(self._rows, cache[..., keep:, :], strict=True):
                stored[:, row, :, : lengths[row]] = new

    def remove(self, row: int) -> Tensor:
        """Takes a sequence out, and moves the last one into its row."""
        own = torch.stack([stored[:, row, :, : self.lengths[row]] for stored in self._rows])
        cache = torch.cat([self._shared, own], dim=-2)
        length = self.lengths[row] = self.lengths[-1]
        self.lengths.pop()
        for stored in self._rows:
            stored[:, row, :, :length] = stored[:, len(self.lengths), :, :length]
        if not self.lengths:
            self._shared = self._shared[..., :0, :].clone()
            self._resize(0, 0, self._shared)
        return cache

    def _resize(self, rows: int, longest: int, lead: Tensor) -> None:
        """Moves the rows to buffers of another size, with `lead` before each. One layer at a time is held twice."""
        _, _, heads, shift, width = lead.shape
        used, length = len(self.lengths), max(self.lengths, default=0)
        for layer, stored in enumerate(self._rows):
            resized = lead.new_zeros(2, rows, heads, (longest // _STRIDE + 1) * _STRIDE, width)
            if used:
                resized[:, :used, :, :shift] = lead[layer, :, None]
                resized[:, :used, :, shift : shift + length] = stored[:, :used, :, :length]
            self._rows[layer] = resized

    def advance(self, counts: list[int]) -> None:
        """Makes room for so many more tokens in each row. For attention, each row's are padded to the most."""
        lengths = [length + count for length, count in zip(self.lengths, counts, strict=True)]
        if not max(lengths) <= self._rows[0].shape[-2] <= max(lengths) + 3 * _STRIDE:
            self._resize(len(lengths), max(lengths), self._shared[..., :0, :])
        _, _, heads, room, _ = self._rows[0].shape
        with self._shared.device:
            offsets = torch.arange(max(counts))
            is_real = offsets < torch.tensor(counts)[:, None]
            places = torch.tensor(self.lengths)[:, None] + offsets  # [rows, offsets]
            starts = torch.arange(len(counts) * heads).view(-1, 1, heads) * room
            self._slots = (starts + places[..., None])[is_real].flatten()
            self._padded = is_real.flatten().cumsum(0) - 1
            self._real = is_real.flatten().nonzero()[:, 0]
            unseen = torch.arange(room) > places[..., None]
            self._mask = torch.where(unseen, -torch.inf, 0.0).to(self._shared.dtype)[:, None, :, None]
        self.lengths = lengths

    def retract(self, row: int, count: int) -> None:
        self.lengths[row] -= count

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        (heads, _, width), split = key.shape, len(self.prefix)
        rows, _, offsets, _, room = self._mask.shape
        keys, values = self._rows[layer][:, :rows]
        shared_keys, shared_values = self._shared[layer]
        for stored, new in ((keys, key), (values, value)):
            stored.view(-1, width).index_copy_(0, self._slots, new.transpose(0, 1).reshape(-1, width))
        # A row's tokens, and query heads that use the same keys, become rows of one product.
        padded = query.transpose(0, 1).index_select(0, self._padded).view(rows, offsets, heads, -1, width)
        by_row = padded.transpose(1, 2).reshape(rows, heads, -1, width)
        by_head = by_row.transpose(0, 1).reshape(heads, -1, width)
        group = by_row.shape[2]
        on_shared = (by_head @ shared_keys.mT).view(heads, rows, group, split).transpose(0, 1)
        on_rows = (by_row @ keys.mT).view(rows, heads, offsets, -1, room).add_(self._mask).flatten(2, 3)
        weights = torch.cat([on_shared, on_rows], dim=-1).softmax(-1)
        from_shared = weights[..., :split].transpose(0, 1).reshape(heads, rows * group, split) @ shared_values
        from_rows = weights[..., split:].contiguous() @ values
        result = from_rows.add_(from_shared.view(heads, rows, group, width).transpose(0, 1))
        by_token = result.view(rows, heads, offsets, -1).transpose(1, 2).reshape(rows * offsets, -1, width)
        return by_token.index_select(0, self._real)


class Packed:
    """Several parts side by side in one forward pass, so that they share the cost of reading the weights."""

    def __init__(self, parts: list[Prefill | Decode]) -> None:
        self._parts, self._sizes = parts, [len(part) for part in parts]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if len(self._parts) == 1:
            return self._parts[0].attend(layer, query, key, value)
        pieces = zip(self._parts, *(x.split(self._sizes, dim=1) for x in (query, key, value)), strict=True)
        return torch.cat([part.attend(layer, q, k, v) for part, q, k, v in pieces])
