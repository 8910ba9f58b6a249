"""The array operations of the edge scorer. Training substitutes torch versions, and so runs the same network code."""

from typing import Any

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.network.message_graph import MessageEdges

type Tensor = Any
"""A float32 NumPy array or, in training, a torch tensor."""


class ArrayBackend:
    """The NumPy implementation."""

    exp: Any = staticmethod(np.exp)
    log: Any = staticmethod(np.log)
    tanh: Any = staticmethod(np.tanh)
    hstack: Any = staticmethod(np.hstack)
    ones_like: Any = staticmethod(np.ones_like)

    def to_tensor(self, values: FloatArray | IntArray) -> Tensor:
        """Convert an input to the backend's float32 type.

        Parameters
        ----------
        values
            Of any shape.
        """
        return np.asarray(values, np.float32)

    def relu(self, values: Tensor) -> Tensor:
        """Replace negative values by 0.

        Parameters
        ----------
        values
            Of any shape.
        """
        return _apply_relu(values)

    def gather(self, values: Tensor, indices: IntArray) -> Tensor:
        """Select rows.

        Parameters
        ----------
        values
            Shape (row_count, channel_count).
        indices
            The row of `values` for each output row.
        """
        return values.take(indices, axis=0)

    def scatter_add(self, values: Tensor, indices: IntArray, row_count: int) -> Tensor:
        """Sum the rows that have the same index.

        Parameters
        ----------
        values, indices, row_count
            As for the function `scatter_add`.
        """
        return scatter_add(values, indices, row_count)

    def convolve(self, filters: Tensor, messages: Tensor, edges: MessageEdges, receiver_count: int) -> Tensor:
        """Sum each receiver's incoming messages, each multiplied channel by channel with the filter of its type.

        Parameters
        ----------
        filters
            Shape (type_count, channel_count).
        messages
            Shape (sender_count, channel_count).
        edges
            The sender, receiver and type of each message.
        receiver_count
            Number of output rows.
        """
        return scatter_add_products(filters, edges.message_type, messages, edges.sender, edges.receiver, receiver_count)


@compile_kernel
def _apply_relu(values: FloatArray) -> FloatArray:
    return np.maximum(values.ravel(), np.float32(0)).reshape(values.shape)


@compile_kernel
def scatter_add(values: FloatArray, indices: IntArray, row_count: int) -> FloatArray:
    """Sum the rows that have the same index.

    Parameters
    ----------
    values
        Shape (n, channel_count).
    indices
        The output row of each input row, shape (n,).
    row_count
        Number of output rows.
    """
    sums = np.zeros((row_count, values.shape[1]), np.float32)
    for index in range(len(indices)):
        row = np.uint64(indices[index])  # Unsigned indices spare numba the check for negative ones.
        for channel in range(np.uint64(values.shape[1])):
            sums[row, channel] += values[index, channel]
    return sums


@compile_kernel
def scatter_add_products(
    left: FloatArray, left_rows: IntArray, right: FloatArray, right_rows: IntArray, indices: IntArray, row_count: int
) -> FloatArray:
    """Compute `scatter_add(left[left_rows] * right[right_rows], indices, row_count)` without temporary arrays.

    Parameters
    ----------
    left, right
        Matrices with the same number of columns.
    left_rows, right_rows, indices
        The two input rows and the output row of each product, shape (n,).
    row_count
        Number of output rows.
    """
    sums = np.zeros((row_count, left.shape[1]), np.float32)
    for index in range(len(indices)):
        row = np.uint64(indices[index])
        left_row = np.uint64(left_rows[index])
        right_row = np.uint64(right_rows[index])
        for channel in range(np.uint64(left.shape[1])):
            sums[row, channel] += left[left_row, channel] * right[right_row, channel]
    return sums
