"""Droplet detection in one image."""

from collections.abc import Iterable
from typing import Literal, get_args

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import PixelArray
from dropscope.detect.droplets.edges import find_bubbles
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.detect.droplets.fusion import find_droplets, prepare_rim_pyramid
from dropscope.detect.droplets.paper import find_droplets_by_hough
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.detect.droplets.rays import CIRCLE_DTYPE
from dropscope.detect.droplets.tables import build_table
from dropscope.imaging.pyramid import Pyramid
from dropscope.models.model import ModelSource, load_model

Method = Literal["default", "paper"]


def find_circles(
    image: PixelArray,
    parameters: DetectionParameters | None = None,
    method: Method = "default",
    *,
    detector: ModelSource = None,
    neighbours: Iterable[PixelArray] = (),
) -> pd.DataFrame:
    """Find the droplets in one image, without a given radius or threshold.

    Parameters
    ----------
    image
        Shape (height, width).
    parameters
        By default they are estimated from `image`. Pass one frame's estimate to treat all frames of a movie alike.
    method
        "paper" selects the tracking paper's Hough and RANSAC baseline.
    detector
        A model from `train_detector`. By default, the bundled one.
    neighbours
        Neighbouring frames, which can confirm a doubtful droplet that has not moved.

    Returns
    -------
    pandas.DataFrame
        One row per droplet, from top to bottom: `x`, `y` and `radius` in pixels, `score`, the flags `at_border`,
        `giant`, `satellite` and `bubble`, `area`, `aspect_ratio` and `outline`.
    """
    if method not in get_args(Method):
        raise DropscopeError(f"Unknown detection method {method!r}. Set `method` to 'default' or 'paper'.")
    parameters = parameters or estimate_detection_parameters(image, detector)
    if parameters is None:
        return build_table(np.empty(0, CIRCLE_DTYPE), image.shape, np.inf, np.empty(0, bool))
    pyramid = Pyramid(image)
    if method == "paper":
        circles = find_droplets_by_hough(prepare_rim_pyramid(pyramid, parameters.rim), parameters)
    else:
        circles = find_droplets(pyramid, parameters, load_model(detector, "detector"), neighbours)
    return build_table(circles, image.shape, parameters.radius, find_bubbles(pyramid, circles))
