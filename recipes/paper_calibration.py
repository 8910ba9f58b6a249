"""Fit the isotonic curve from the paper's scaled scores to probabilities: python -m recipes.paper_calibration.

As in the paper, it is fitted on simulated medium motion and then used for everything.
"""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from dropscope.api.tracks import link_table
from dropscope.link.paper import CALIBRATION_PATH
from dropscope.link.settings import LinkSettings
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.tracks.rows import find_previous_rows


def collect_scored_links(seed: int, feature_noise: float) -> pd.DataFrame:
    """Link one simulated movie, and tabulate each link's score and correctness."""
    table = simulate_detections(make_chamber(4000, frames=3, motion=2, seed=1000 + seed), feature_noise)
    tracks = link_table(table, LinkSettings(method="paper", calibrated=False, min_probability=0))
    is_correct = tracks.truth.to_numpy()[find_previous_rows(tracks)] == tracks.truth
    return pd.DataFrame({"score": tracks.link_probability, "correct": is_correct}).dropna()


def main() -> None:
    """Fit the curve and write it into the package."""
    links = pd.concat(collect_scored_links(seed, noise) for seed, noise in enumerate((0.3, 0.45, 0.6, 0.8)))
    bins = links.groupby(np.rint(links.score * 40))
    curve = bins.mean()
    curve["probability"] = isotonic_regression(curve.pop("correct"), weights=bins.size()).x
    curve.to_csv(CALIBRATION_PATH, index=False, float_format="%.4f", lineterminator="\n")


if __name__ == "__main__":
    main()
