"""Robust local affine regression of displacements, by iteratively reweighted least squares."""

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.frame import NEIGHBOUR_COUNT

# The ridge penalty on the flow's gradient, per unit weight, in each iteration. The first fit is nearly a translation.
_RIDGE_SCHEDULE = (3.0, 0.3, 0.1, 0.05)
_MIN_RIDGE = 0.005
_PRIOR_WEIGHT = 1e-3  # Of the neighbourhood flow, which prevails where no neighbour is confident.
_MIN_RESIDUAL_VARIANCE = 1e-4  # Square spacings.


@compile_kernel
def fit_local_flow(
    indices: IntArray,
    neighbours: IntArray,
    neighbour_offsets: FloatArray,
    neighbour_weights: FloatArray,
    displacement: FloatArray,
    confidence: FloatArray,
    neighbourhood_flow: FloatArray,
    local_flow: FloatArray,
) -> None:
    """Predict objects' displacements from those of their nearest neighbours.

    A neighbour at offset (x, y) deviates from the neighbourhood flow by (u, v). The model is
    u = u0 + du_dx x + du_dy y, and likewise for v, so the intercept (u0, v0) is the deviation at the object itself.

    Parameters
    ----------
    indices
        The objects at which to fit.
    neighbours, neighbour_offsets, neighbour_weights
        As in `Frame`.
    displacement, confidence, neighbourhood_flow
        As in `MotionState`.
    local_flow
        Receives the predictions in the rows `indices`, shape (object_count, 2).
    """
    u, v, base_weight, weight = np.empty((4, NEIGHBOUR_COUNT))
    for index in indices:
        x = neighbour_offsets[index, 0]
        y = neighbour_offsets[index, 1]
        for k in range(NEIGHBOUR_COUNT):
            neighbour = neighbours[index, k]
            u[k] = displacement[neighbour, 0] - neighbourhood_flow[index, 0]
            v[k] = displacement[neighbour, 1] - neighbourhood_flow[index, 1]
            weight[k] = base_weight[k] = neighbour_weights[index, k] * confidence[neighbour] ** 2
        u0 = v0 = 0.0
        for relative_ridge in _RIDGE_SCHEDULE:
            # Weighted first and second moments.
            total_weight = _PRIOR_WEIGHT
            sum_x = sum_y = sum_u = sum_v = 0.0
            sum_xx = sum_xy = sum_yy = sum_xu = sum_yu = sum_xv = sum_yv = 0.0
            for k in range(NEIGHBOUR_COUNT):
                weighted_x = weight[k] * x[k]
                weighted_y = weight[k] * y[k]
                total_weight += weight[k]
                sum_x += weighted_x
                sum_y += weighted_y
                sum_u += weight[k] * u[k]
                sum_v += weight[k] * v[k]
                sum_xx += weighted_x * x[k]
                sum_xy += weighted_x * y[k]
                sum_yy += weighted_y * y[k]
                sum_xu += weighted_x * u[k]
                sum_yu += weighted_y * u[k]
                sum_xv += weighted_x * v[k]
                sum_yv += weighted_y * v[k]

            # Centre the moments, and solve the 2 x 2 normal equations by Cramer's rule.
            mean_x = sum_x / total_weight
            mean_y = sum_y / total_weight
            ridge = relative_ridge * total_weight + _MIN_RIDGE
            cov_xx = sum_xx - sum_x * mean_x + ridge
            cov_xy = sum_xy - sum_x * mean_y
            cov_yy = sum_yy - sum_y * mean_y + ridge
            cov_xu = sum_xu - sum_u * mean_x
            cov_yu = sum_yu - sum_u * mean_y
            cov_xv = sum_xv - sum_v * mean_x
            cov_yv = sum_yv - sum_v * mean_y
            inverse_determinant = 1 / (cov_xx * cov_yy - cov_xy * cov_xy)
            du_dx = (cov_yy * cov_xu - cov_xy * cov_yu) * inverse_determinant
            du_dy = (cov_xx * cov_yu - cov_xy * cov_xu) * inverse_determinant
            dv_dx = (cov_yy * cov_xv - cov_xy * cov_yv) * inverse_determinant
            dv_dy = (cov_xx * cov_yv - cov_xy * cov_xv) * inverse_determinant
            u0 = sum_u / total_weight - du_dx * mean_x - du_dy * mean_y
            v0 = sum_v / total_weight - dv_dx * mean_x - dv_dy * mean_y

            # Reweight by the Geman-McClure function. In between, `weight` holds the squared residuals.
            variance = _MIN_RESIDUAL_VARIANCE
            for k in range(NEIGHBOUR_COUNT):
                u_residual = u[k] - u0 - du_dx * x[k] - du_dy * y[k]
                v_residual = v[k] - v0 - dv_dx * x[k] - dv_dy * y[k]
                squared_residual = u_residual**2 + v_residual**2
                variance += weight[k] * squared_residual / total_weight
                weight[k] = squared_residual
            for k in range(NEIGHBOUR_COUNT):
                weight[k] = base_weight[k] / (1 + weight[k] / variance) ** 2
        local_flow[index, 0] = neighbourhood_flow[index, 0] + u0
        local_flow[index, 1] = neighbourhood_flow[index, 1] + v0
