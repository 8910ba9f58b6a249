"""Differentiable torch versions of the edge scorer's array operations and of belief propagation."""

from typing import NamedTuple

import numpy as np
import torch

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.frame_pair import BELIEF_PROPAGATION_SWEEPS
from dropscope.link.adaptive.network.backend import ArrayBackend, scatter_add, scatter_add_products
from dropscope.link.adaptive.network.message_graph import MessageEdges
from dropscope.link.assignment import MAX_LOG_ODDS


def _to_numpy(tensor: torch.Tensor) -> FloatArray:
    return tensor.detach().contiguous().numpy()


class _LinearOperator(torch.autograd.Function):
    """A linear function of NumPy arrays, given with its adjoint."""

    @staticmethod
    def forward(context, values, apply_operator, apply_adjoint):
        context.apply_adjoint = apply_adjoint
        return torch.from_numpy(apply_operator(_to_numpy(values)))

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(context.apply_adjoint(_to_numpy(gradient))), None, None


class _Tanh(torch.autograd.Function):
    """NumPy's tanh, which is ten times as fast as torch's on AMD processors."""

    @staticmethod
    def forward(context, values):
        context.result = np.tanh(_to_numpy(values))
        return torch.from_numpy(context.result)

    @staticmethod
    def backward(context, gradient):
        return torch.ops.aten.tanh_backward(gradient, torch.from_numpy(context.result))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context, filters, messages, edges, receiver_count):
        context.filters = _to_numpy(filters)
        context.messages = _to_numpy(messages)
        context.edges = edges
        return torch.from_numpy(ArrayBackend().convolve(context.filters, context.messages, edges, receiver_count))

    @staticmethod
    def backward(context, gradient):
        filters = context.filters
        messages = context.messages
        receiver, sender, message_type = context.edges
        gradient = _to_numpy(gradient)
        filter_gradient = scatter_add_products(gradient, receiver, messages, sender, message_type, len(filters))
        message_gradient = scatter_add_products(gradient, receiver, filters, message_type, sender, len(messages))
        return torch.from_numpy(filter_gradient), torch.from_numpy(message_gradient), None, None


class TorchBackend(ArrayBackend):
    """The operations of `ArrayBackend` on torch tensors."""

    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    tanh = staticmethod(_Tanh.apply)
    relu = staticmethod(torch.relu)
    hstack = staticmethod(torch.hstack)
    ones_like = staticmethod(torch.ones_like)

    def to_tensor(self, values: FloatArray | IntArray) -> torch.Tensor:
        """Convert an input to a float32 tensor."""
        return torch.from_numpy(values).float()

    def gather(self, values: torch.Tensor, indices: IntArray) -> torch.Tensor:
        """Select rows."""
        return _LinearOperator.apply(
            values, lambda array: array.take(indices, axis=0), lambda array: scatter_add(array, indices, len(values))
        )

    def scatter_add(self, values: torch.Tensor, indices: IntArray, row_count: int) -> torch.Tensor:
        """Sum the rows that have the same index."""
        return _LinearOperator.apply(
            values, lambda array: scatter_add(array, indices, row_count), lambda array: array.take(indices, axis=0)
        )

    def convolve(
        self, filters: torch.Tensor, messages: torch.Tensor, edges: MessageEdges, receiver_count: int
    ) -> torch.Tensor:
        """Sum each receiver's filtered messages."""
        return _Convolution.apply(filters, messages, edges, receiver_count)


class Beliefs(NamedTuple):
    """The result of belief propagation, with one value per edge."""

    probability: torch.Tensor
    message_to_target: torch.Tensor


def propagate_beliefs(source: IntArray, target: IntArray, log_odds: torch.Tensor) -> Beliefs:
    """Run the belief propagation of `dropscope.link.assignment.compute_marginals`, differentiably."""
    source = torch.from_numpy(source)
    target = torch.from_numpy(target)
    log_odds = log_odds.double()
    node_zeros = torch.zeros(int(max(source.max(), target.max())) + 1, dtype=torch.float64)
    excess = node_zeros.scatter_reduce(0, source, log_odds.detach() - MAX_LOG_ODDS, "amax")
    odds = (log_odds - excess[source]).exp()
    # A total is per edge: the sum of the messages into its node, plus 1 for leaving the node unmatched.
    to_target = torch.zeros_like(odds)
    target_total = torch.ones_like(odds)
    for _ in range(BELIEF_PROPAGATION_SWEEPS):
        to_source = odds / (target_total - to_target)
        source_total = (node_zeros + 1).scatter_add(0, source, to_source).gather(0, source)
        to_target = odds / (source_total - to_source)
        target_total = (node_zeros + 1).scatter_add(0, target, to_target).gather(0, target)
    return Beliefs(torch.minimum(to_source / source_total, to_target / target_total), to_target)
