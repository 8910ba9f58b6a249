"""Simulated detection tables with known identities, for evaluating a linker without rendering a movie."""

from typing import Any

import numpy as np
import pandas as pd

from dropscope.simulate.droplets.motion import Chamber, simulate_motion

FEATURE_SCALES = 0.9 ** np.arange(20)
LOCALISATION_SD_RADII = 0.01


def simulate_detections(chamber: Chamber, feature_noise: float | None = None, missed: float = 0.01) -> pd.DataFrame:
    """Simulate detections of the droplets whose centres are in the image.

    Parameters
    ----------
    chamber
        Settings of the motion.
    feature_noise
        If given, 20 appearance features are added: a constant vector per droplet, plus noise of this relative size.
        At 0.3 the features nearly always identify a droplet among thousands, and at 1 they seldom do.
    missed
        Probability that a detection is dropped.

    Returns
    -------
    pandas.DataFrame
        `frame`, `truth`, `x`, `y` and any `feature_<index>` columns, with the rows shuffled.
    """
    rng = np.random.default_rng([1, chamber.seed])
    table = simulate_motion(chamber).query("kind == 'droplet'")
    in_view = table.x.between(0, chamber.width) & table.y.between(0, chamber.height)
    is_detected = in_view & (rng.random(len(table)) >= missed)
    table = table.loc[is_detected, ["frame", "truth", "x", "y"]].sample(frac=1, random_state=rng, ignore_index=True)
    table[["x", "y"]] += rng.normal(0, LOCALISATION_SD_RADII * chamber.radius, (len(table), 2))
    if feature_noise is None:
        return table
    identity_count = table.truth.to_numpy().max(initial=0) + 1
    embeddings = rng.standard_normal((identity_count, len(FEATURE_SCALES))) * FEATURE_SCALES
    noise_sd = feature_noise * FEATURE_SCALES.mean() * rng.lognormal(0, 0.3, (len(table), 1))
    features = embeddings[table.truth] + noise_sd * rng.standard_normal((len(table), len(FEATURE_SCALES)))
    return table.join(pd.DataFrame(features.astype(np.float32)).add_prefix("feature_"))


def make_chamber(droplets: int, **settings: Any) -> Chamber:
    """Make a chamber with an aspect ratio of 4:3 that shows a given number of droplets.

    Parameters
    ----------
    droplets
        Approximate number of droplets per frame.
    **settings
        Settings of `Chamber`, other than `width` and `height`.
    """
    chamber = Chamber(**settings)
    area = droplets * np.pi * chamber.radius**2 / chamber.packing
    return Chamber(**settings, width=round((area * 4 / 3) ** 0.5), height=round((area * 3 / 4) ** 0.5))
