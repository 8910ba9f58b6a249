"""Approximate top-k search by blocks, in time and memory that are linear in the number of objects."""

from collections.abc import Callable

import numpy as np

from dropscope.core.parallel import compile_kernel, map_in_threads
from dropscope.core.types import FloatArray, IntArray

WINDOW = 3072
"""The approximate number of targets that are scored for each source."""
BLOCK_SIZE = 96
VARIANCE_SAMPLE_SIZE = 64


def find_best_partners(
    sources: FloatArray,
    targets: FloatArray,
    score: Callable[[IntArray, IntArray], FloatArray],
    count: int,
    window: int = WINDOW,
) -> tuple[IntArray, IntArray]:
    """Find each source's highest-scoring targets among the `window` or so that are nearest to it.

    Parameters
    ----------
    sources, targets
        Coordinates, spatial or of appearance, that define nearness. Shapes (n, d) and (m, d).
    score
        Maps indices of sources and of targets to a float32 block of scores.
    count
        The number of targets for each source.
    window
        The approximate number of targets that are scored for each source.

    Returns
    -------
    source, target : IntArray
        The ends of each edge, shape (n * min(count, m),).
    """
    target_blocks = split_into_blocks(targets, np.arange(len(targets)), BLOCK_SIZE)
    centroids = np.array([targets[block].mean(axis=0) for block in target_blocks])
    blocks_per_window = int(np.ceil(window * len(target_blocks) / len(targets)))
    count = min(count, len(targets))

    def search_block(rows: IntArray) -> IntArray:
        squared_distances = ((centroids - sources[rows].mean(axis=0)) ** 2).sum(axis=1)
        columns = np.concatenate([target_blocks[index] for index in np.argsort(squared_distances)[:blocks_per_window]])
        return columns[_select_top_k(score(rows, columns), count)]

    source_blocks = split_into_blocks(sources, np.arange(len(sources)), BLOCK_SIZE)
    target = np.concatenate(list(map_in_threads(search_block, source_blocks))).ravel()
    return np.repeat(np.concatenate(source_blocks), count), target


def split_into_blocks(points: FloatArray, rows: IntArray, size: int) -> list[IntArray]:
    """Partition points into the leaves of a k-d tree, by median splits along the axis of largest variance.

    Parameters
    ----------
    points
        Shape (n, d).
    rows
        Indices of the points to partition.
    size
        The maximum number of rows in a block.
    """
    if len(rows) <= size:
        return [rows]
    axis = points[rows[:: 1 + len(rows) // VARIANCE_SAMPLE_SIZE]].var(axis=0).argmax()
    rows = rows[np.argsort(points[rows, axis], kind="stable")]
    middle = len(rows) // 2
    return split_into_blocks(points, rows[:middle], size) + split_into_blocks(points, rows[middle:], size)


@compile_kernel
def _select_top_k(scores: FloatArray, count: int) -> IntArray:
    """List each row's `count` highest-scoring columns in descending order, by insertion sort."""
    top_columns = np.zeros((len(scores), count), np.int64)
    top_scores = np.empty(count)
    for row in range(len(scores)):
        top_scores[:] = -np.inf
        threshold = -np.inf
        for column in range(scores.shape[1]):
            if scores[row, column] > threshold:
                rank = count - 1
                while rank and top_scores[rank - 1] < scores[row, column]:
                    top_scores[rank] = top_scores[rank - 1]
                    top_columns[row, rank] = top_columns[row, rank - 1]
                    rank -= 1
                top_scores[rank] = scores[row, column]
                top_columns[row, rank] = column
                threshold = top_scores[count - 1]
    return top_columns
