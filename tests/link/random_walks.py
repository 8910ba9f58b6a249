import numpy as np
import pandas as pd


def simulate_random_walks(count, frame_count, step, *, missed=0.0, drift=0.0, axes="xy", seed=0):
    """Simulate Gaussian walks between reflecting walls, at unit density. `drift` is added to each axis per frame."""
    rng = np.random.default_rng(seed)
    side = count ** (1 / len(axes))
    points = side * rng.random((count, len(axes))) + rng.normal(0, step, (frame_count, count, len(axes))).cumsum(axis=0)
    points = np.abs(points % (2 * side) - side) + drift * np.arange(frame_count)[:, None, None]
    frame, truth = np.divmod(np.arange(frame_count * count), count)
    table = pd.DataFrame(points.reshape(-1, len(axes)), columns=list(axes)).assign(frame=frame, truth=truth)
    return table[rng.random(len(table)) >= missed].reset_index(drop=True)
