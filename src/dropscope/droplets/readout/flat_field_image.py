"""A measured flat field: an image of a uniform dye, sampled at each droplet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.droplets.readout.discs import compute_disc_statistics
from dropscope.io.movie.movie import open_movie


def sample_flat_field(
    path: Path, channels: Sequence[str], shape: tuple[int, int], circles: pd.DataFrame
) -> pd.DataFrame:
    """Average a flat-field image over each droplet, relative to the image's mean.

    Parameters
    ----------
    path
        An image with the camera's offset subtracted. It has the size of a frame, or of one tile of a frame that is
        stitched without overlap. A single channel applies to all of `channels`, and several are matched by name.
    channels
        Names of the movie's fluorescence channels.
    shape
        Height and width of a frame.
    circles
        `x`, `y` and `radius` of each droplet, in pixels.

    Returns
    -------
    pandas.DataFrame
        `<channel>_flat_field` for each row of `circles`, and for each channel that the image has.
    """
    with open_movie(path) as image:
        if shape[0] % image.height or shape[1] % image.width:
            raise DropscopeError(
                f"The flat-field image {path} has {image.width} x {image.height} pixels, which is neither a frame "
                f"({shape[1]} x {shape[0]}) nor a whole fraction of one."
            )
        is_shared = len(image.channels) == 1
        sources = {name: image.channels[0] if is_shared else name for name in channels}
        planes = {name: image.read(0, name) for name in image.channels if name in sources.values()}
        if not planes:
            raise DropscopeError(
                f"The flat-field image {path} has none of the fluorescence channels {', '.join(channels) or '(none)'}."
            )
        discs = np.column_stack([circles.x % image.width, circles.y % image.height, circles.radius]).astype(float)
    factors = {}
    for name, plane in planes.items():
        means = compute_disc_statistics(plane, discs).mean
        if not (np.isfinite(plane).all() and np.all(means > 0) and plane.mean() > 0):
            raise DropscopeError(f"The flat-field image {path} must be positive and finite, and is not in '{name}'.")
        factors[name] = means / np.float32(plane.mean())
    columns = {f"{name}_flat_field": factors[source] for name, source in sources.items() if source in factors}
    return pd.DataFrame(columns, index=circles.index)
