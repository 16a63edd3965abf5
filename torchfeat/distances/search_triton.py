"""The GPU kernel behind `search`: a matrix product fused with its arg-min or top-k, so that no score is stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchfeat._runtime import map_chunks

ROWS, WORDS, FEATURES = 128, 64, 32
"""The sides of a program's tiles."""


@triton.jit
def smallest_of_product(  # type: ignore[no-untyped-def]
    queries,
    weight,
    bias,
    found,
    count,
    words,
    features,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    WORDS: tl.constexpr,
    FEATURES: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Fill `found` `(count, K)` with the columns of the least of `queries @ weight.T + bias`, the least first.

    Each row keeps its K best so far, in no order. The least scores of a new tile replace the worst of those in turn.
    """
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    slots, lanes = tl.arange(0, SLOTS)[None, :], tl.arange(0, WORDS)
    best = tl.where(slots < K, float("inf"), float("-inf")) + tl.zeros((ROWS, SLOTS), tl.float32)
    which = slots + tl.zeros((ROWS, SLOTS), tl.int32)  # A row of NaN keeps these, which are in range.
    for first in range(0, words, WORDS):
        columns = first + lanes
        scores = tl.load(bias + columns, columns < words, float("inf"))[None, :] + tl.zeros((ROWS, WORDS), tl.float32)
        for start in range(0, features, FEATURES):
            depth = start + tl.arange(0, FEATURES)
            left = tl.load(
                queries + rows[:, None] * features + depth[None, :],
                (rows[:, None] < count) & (depth[None, :] < features),
                0.0,
            )
            right = tl.load(
                weight + columns[None, :].to(tl.int64) * features + depth[:, None],
                (columns[None, :] < words) & (depth[:, None] < features),
                0.0,
            )
            scores = tl.dot(left, right, scores, input_precision=PRECISION)
        scores = tl.where(scores < float("inf"), scores, float("inf"))  # NaN comes last.
        for _ in tl.static_range(K):
            least, lane = tl.min(scores, 1, return_indices=True)
            worst, slot = tl.max(best, 1, return_indices=True)
            replaced = (slots == slot[:, None]) & (least < worst)[:, None]
            best, which = tl.where(replaced, least[:, None], best), tl.where(replaced, first + lane[:, None], which)
            scores = tl.where(lanes[None, :] == lane[:, None], float("inf"), scores)
    waiting = slots + tl.zeros((ROWS, SLOTS), tl.int32) < K
    for rank in tl.static_range(K):
        least = tl.min(tl.where(waiting, best, float("inf")), 1)
        column = tl.min(tl.where(waiting & (best == least[:, None]), which, words - 1), 1)
        tl.store(found + rows * K + rank, column, rows < count)
        waiting = waiting & (which != column[:, None])


def euclidean(queries: Tensor, references: Tensor, *, k: int) -> Tensor:
    """Do what `search._euclidean` does, to the precision of a float32 product."""
    # This is |x - c|^2 - |x - origin|^2. With small weights, data far from zero keeps its precision.
    origin = references.mean(0)
    centered = references - origin
    weight, bias = -2 * centered, (centered * (centered + 2 * origin)).sum(1)
    return map_chunks(lambda rows: smallest(rows, weight, bias, k), queries, floats_each=queries.shape[1])


def smallest(queries: Tensor, weight: Tensor, bias: Tensor, k: int) -> Tensor:
    """Return the columns `(N, k)` of the `k` least of `queries @ weight.T + bias`, for float32 and k up to 16."""
    found = queries.new_empty(len(queries), k, dtype=torch.int64)
    # Three TF32 products have the precision of one in float32, and run on the tensor cores.
    precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"
    tensors = queries.contiguous(), weight.contiguous(), bias.contiguous(), found
    with torch.cuda.device_of(queries):
        smallest_of_product[(triton.cdiv(len(queries), ROWS),)](
            *tensors,
            len(queries),
            *weight.shape,
            k,
            triton.next_power_of_2(k),
            ROWS,
            WORDS,
            FEATURES,
            precision,
            num_warps=8,
        )
    return found
