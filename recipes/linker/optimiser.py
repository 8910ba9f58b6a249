"""The SOAP optimiser: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024, arXiv:2409.11321).

The edge scorer's inputs are strongly correlated, so plain Adam converges slowly.
"""

import torch

# Update weights (1 - beta) of the exponential moving averages.
COVARIANCE_UPDATE = 0.01
FIRST_MOMENT_UPDATE = 0.07
SECOND_MOMENT_UPDATE = 0.005
PRECONDITIONING_INTERVAL_STEPS = 40
WEIGHT_DECAY = 0.05
EPSILON = 1e-7


class SOAPOptimiser:
    """The optimiser of a stack of weight matrices, each with its own preconditioner.

    Parameters
    ----------
    matrices
        The weights, shape (matrix_count, input_count, output_count). They are updated in place.
    """

    def __init__(self, matrices: torch.Tensor) -> None:
        self.matrices = matrices
        self._step_count = 0
        self._first_moment = torch.zeros_like(matrices)
        self._second_moment = torch.zeros_like(matrices)
        self._covariances = [
            torch.diag_embed(matrices.new_full((len(matrices), size), 1e-9)) for size in matrices.shape[1:]
        ]

    @torch.no_grad()
    def step(self, gradient: torch.Tensor, learning_rate: float) -> None:
        """Update the weights, given the `gradient` of the loss in their shape."""
        for covariance, factor in zip(self._covariances, (gradient, gradient.mT), strict=True):
            covariance.baddbmm_(factor, factor.mT, beta=1 - COVARIANCE_UPDATE, alpha=COVARIANCE_UPDATE)
        if self._step_count % PRECONDITIONING_INTERVAL_STEPS == 0:
            self._bases = [torch.linalg.eigh(matrix.double()).eigenvectors.float() for matrix in self._covariances]
        self._step_count += 1
        left, right = self._bases

        self._first_moment.lerp_(gradient, FIRST_MOMENT_UPDATE)
        self._second_moment.lerp_((left.mT @ gradient @ right) ** 2, max(SECOND_MOMENT_UPDATE, 1 / self._step_count))
        rotated_update = left.mT @ self._first_moment @ right / (self._second_moment.sqrt() + EPSILON)
        self.matrices.baddbmm_(
            left @ rotated_update, right.mT, beta=1 - learning_rate * WEIGHT_DECAY, alpha=-learning_rate
        )
