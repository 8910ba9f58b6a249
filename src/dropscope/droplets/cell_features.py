"""What a droplet's cells keep between frames, as features for the linker: offset, brightness, size and contrast."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

# The expected change between frames. These only start the linker, which learns each feature's noise from the movie.
OFFSET_NOISE_RADII = 0.08
LOG_BRIGHTNESS_NOISE = 0.06


def compute_cell_features(measured: pd.DataFrame, brightfield: str, stains: Sequence[str]) -> pd.DataFrame:
    """Compute the columns cell_feature_0, cell_feature_1, ..., which are NaN for a droplet without stained cells.

    Parameters
    ----------
    measured
        One row per droplet per frame, with the located cells and the raw intensities.
    brightfield
        The channel in which the droplets were found. It shows the illumination, which changes as a droplet moves.
    stains
        The channels that stain cells.
    """
    features = [(measured[f"cell1_{axis}"] - measured[axis]) / measured.radius / OFFSET_NOISE_RADII for axis in "xy"]
    illumination = measured[f"{brightfield}_median_raw"].astype(float)
    for stain in stains:
        background = measured[f"{stain}_median_raw"].astype(float)
        # Between them, the peak, the total and the SD tell a cell's brightness, its size and its contrast.
        brightnesses = (
            measured[f"{stain}_max_raw"] - background,
            measured[f"{stain}_mean_raw"] - background,
            measured[f"{stain}_sd_raw"],
        )
        for brightness in brightnesses:
            ratio = (brightness / illumination.where(illumination > 0)).where(measured.cells > 0)
            typical = ratio.abs().median()
            # Logarithmic for bright cells, and linear in the noise around 0, where a cell lacks this stain.
            features.append(np.arcsinh(4 * ratio / (typical if typical > 0 else 1)) / LOG_BRIGHTNESS_NOISE)
    table = pd.concat(features, axis=1, ignore_index=True).add_prefix("cell_feature_")
    return table.where(measured.cells.gt(0).fillna(False).astype(bool), axis=0).astype(np.float32)
