"""Columns of nested lists, as in Parquet and JSON: are they dense, ragged, or no arrays at all?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tdstore._dtypes import NDArray
from tdstore._formats.columns import Block, Column


def shapes_of(rows: int, levels: Sequence[NDArray]) -> NDArray | None:
    """The shape of each row, given the length of every list at each level of nesting.

    None if the lists of some row do not form a box, as those of [[1], [2, 3]] do not.
    """
    shapes = np.zeros((rows, len(levels)), np.int64)
    lists = np.ones(rows, np.int64)  # that each row has at this level
    for level, lengths in enumerate(levels):
        has_lists = lists > 0
        shapes[has_lists, level] = lengths[(lists.cumsum() - lists)[has_lists]]
        if not np.array_equal(np.repeat(shapes[:, level], lists), lengths):
            return None
        lists = lists * shapes[:, level]
    return shapes


class ShapeSurvey:
    """Takes the shapes of all rows, a block at a time."""

    def __init__(self) -> None:
        self.is_ragged = False
        self.rank = 0
        self._first: tuple[int, ...] | None = None
        self._elements = 0
        self._sizes: dict[int, set[int]] = {}  # at each level, the least and most of each block

    def add(self, shapes: NDArray) -> None:
        if len(shapes):
            self._first = tuple(shapes[0].tolist()) if self._first is None else self._first
            is_alike = shapes.shape[1] == len(self._first) and (shapes == self._first).all()
            self.is_ragged |= not is_alike
            self._elements += int(shapes.prod(1).sum())
        for level in range(1, shapes.shape[1]):
            if len(sizes := shapes[shapes[:, level - 1] > 0, level]):
                self._sizes.setdefault(level, set()).update((int(sizes.min()), int(sizes.max())))
        self.rank = max(self.rank, shapes.shape[1])

    def column(self, flat: Column) -> Column:
        """Each block of `flat` is the shapes of its rows, and all of their elements."""
        if self.is_ragged and self.rank:
            flat = replace(flat, form="ragged", rank=self.rank, elements=self._elements)
            return flat.mapped(self._as_pieces)
        shape = (0,) * self.rank if self._first is None else self._first
        return flat.mapped(
            lambda block: block[1].reshape(len(block[0]), *shape), shape=(*flat.shape, *shape)
        )

    def _as_pieces(self, block: tuple[NDArray, NDArray]) -> Block:
        shapes, elements = block
        shapes = np.pad(shapes, ((0, 0), (0, self.rank - shapes.shape[1])))
        # An empty list shows no inner sizes. Among rows of the shape [N, 4], it is [0, 4].
        is_in_empty_list = shapes.cumprod(1) == 0
        for level, sizes in self._sizes.items():
            if len(sizes) == 1:
                shapes[is_in_empty_list[:, level - 1], level] = min(sizes)
        pieces = np.split(elements, shapes.prod(1).cumsum()[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]


def null_warning(name: str) -> str:
    return f"the key {name!r} has floats, so its null or missing values are read as NaN"


def values_warning(name: str, why: str) -> str:
    return f"the key {name!r} has numbers, but {why}, so it holds JSON values and is no tensor"
