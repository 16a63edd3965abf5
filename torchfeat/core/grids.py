"""Grids laid over a map of any size.

Along a side of n positions cut into g cells, position i lies in cell floor((i + 1/2) g / n). So each position lies in
exactly one cell of a grid, also where g does not divide n.
"""

from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor

from torchfeat._runtime import constant

Edges = tuple[tuple[int, int], ...]
"""Where each piece of a side begins, as (numerator, denominator) of its length, from 0 up."""


def common_edges(divisions: Sequence[int]) -> Edges:
    """Return the pieces into which all of these equal divisions together cut a side."""
    edges = {Fraction(index, division) for division in divisions for index in range(division)}
    return tuple(edge.as_integer_ratio() for edge in sorted(edges))


@constant
def piece_of_position(size: int, edges: Edges, device: torch.device) -> Tensor:
    """Return the piece `(size,)` in which the middle of each position lies."""
    middles = 2 * torch.arange(size, device=device) + 1
    piece = torch.zeros_like(middles)
    for numerator, denominator in edges[1:]:
        piece = piece + (middles * denominator >= 2 * size * numerator)
    return piece


def cell_of_piece(edges: Edges, division: int) -> list[int]:
    """Return the cell of one equal division in which each piece lies."""
    return [numerator * division // denominator for numerator, denominator in edges]
