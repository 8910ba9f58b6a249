"""Train the calibrator of the sequential linker: python -m recipes.swimmers."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from dropscope.io.movie.movie import Movie
from dropscope.link.calibration import CALIBRATOR_INPUT
from dropscope.link.sequential.calibration import FEATURE_NAMES, WEIGHTS, compute_calibration_features
from dropscope.models.array_model import ArrayModelCard, save_array_model
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.swimmers.noise import drop_spurious_tracks
from dropscope.swimmers.recording import PreparedRecording, Recording
from dropscope.swimmers.settings import SwimSettings
from dropscope.swimmers.tracker import track_swimmers
from recipes.linker.calibrator import Sample, fit_calibrator
from recipes.linker.scenes.fields import sample_log_uniform

SEEDS = range(1000, 1300)
MAX_LINKS_PER_MOVIE = 2000  # So that crowded movies do not dominate.
CARD = ArrayModelCard(
    description="Calibrator of the sequential linker's probabilities.", inputs={CALIBRATOR_INPUT: FEATURE_NAMES}
)


def sample_scene(rng: np.random.Generator) -> SwimmerSimulation:
    """Draw a scene, from one cell to a dense crowd, and from 1/15 to 3 body lengths a frame."""
    length = sample_log_uniform(rng, 14, 40)
    side = int(length * sample_log_uniform(rng, 8, 16))
    return SwimmerSimulation(
        slide=rng.choice(["tilted", "flat"]),
        depths=(-rng.uniform(0, 300),),
        gap=rng.choice([0, 260]),
        width=side,
        height=side,
        frames=int(sample_log_uniform(rng, 20, 70)),
        frame_rate=sample_log_uniform(rng, 1.3, 60),
        cells=1 + int((side / length + 2) ** 2 * sample_log_uniform(rng, 0.015, 0.6)),
        pixel_size=110 / length,
        noise=sample_log_uniform(rng, 0.7, 5),
        seed=rng.integers(2**31),
    )


def match_identities(table: pd.DataFrame, truth: pd.DataFrame, max_distance: float) -> pd.Series:
    """Match detections one-to-one to true cells. Overlapping cells are distinguished by their axes."""
    identity = pd.Series(np.nan, table.index)
    for frame, detections in table.groupby("frame"):
        cells = truth[truth.frame == frame]
        x, y, angle = (
            np.subtract.outer(detections[name].values, cells[name].values) for name in ("x", "y", "heading_deg")
        )
        distance = np.hypot(x, y) / max_distance
        rows, columns = linear_sum_assignment(np.where(distance < 1, distance + np.sin(np.radians(angle)) ** 2 / 2, 2))
        is_matched = distance[rows, columns] < 1
        identity[detections.index[rows[is_matched]]] = cells.truth.values[columns[is_matched]]
    return identity


def track_scene(scene: SwimmerSimulation) -> pd.DataFrame:
    """Track a simulated movie without calibration, and add each row's true `identity`."""
    images, truth = render_swimmers(scene)
    prepared = PreparedRecording(Recording(Movie.from_array(np.stack(list(images)), "TYX"), SwimSettings(), 0))
    table = pd.DataFrame(
        np.concatenate(
            [swimmers for _, swimmers in track_swimmers(prepared.detector, prepared.iterate_frames("Tracking"))]
        )
    )
    table = drop_spurious_tracks(table, prepared.detector)
    return table.assign(identity=match_identities(table, truth, 0.4 * scene.cell_length / scene.pixel_size))


def collect_sample(seed: int) -> Sample:
    """Track one simulated movie, and return its links' features, probabilities and correctness."""
    rng = np.random.default_rng(seed)
    table = track_scene(sample_scene(rng))
    identity = table.identity
    previous_identity = identity.groupby(table.track).shift()
    rows = rng.permutation(np.flatnonzero(identity.notna() & previous_identity.notna()))[:MAX_LINKS_PER_MOVIE]
    return (
        compute_calibration_features(table)[rows],
        table.link_probability.values[rows],
        (identity == previous_identity).values[rows],
    )


if __name__ == "__main__":
    save_array_model(WEIGHTS, CARD, fit_calibrator([collect_sample(seed) for seed in SEEDS], noise=0.2))
