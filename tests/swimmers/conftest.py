import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree


@pytest.fixture(scope="session")
def make_paths():
    """Straight paths from (x, y, dx, dy) starts, as a table of frame, truth, x, y and heading_deg."""

    def make_table(starts, frames=30):
        rows = [
            (frame, index, x + dx * frame, y + dy * frame, np.degrees(np.arctan2(dy, dx)))
            for frame in range(frames)
            for index, (x, y, dx, dy) in enumerate(starts)
        ]
        return pd.DataFrame(rows, columns=["frame", "truth", "x", "y", "heading_deg"])

    return make_table


@pytest.fixture(scope="session")
def draw_ellipses():
    """Ellipses drawn by OpenCV, which shares nothing with the simulator: 1 on a swimmer and 0 elsewhere."""

    def draw_frames(truth, shape=(160, 240), size=(24, 8)):
        frames = np.zeros((truth.frame.max() + 1, *shape), np.uint8)
        for cell in truth.itertuples():
            centre, axes = (round(16 * cell.x), round(16 * cell.y)), [max(8, round(8 * (side - 1))) for side in size]
            cv2.ellipse(frames[cell.frame], centre, axes, cell.heading_deg, 0, 360, 255, -1, cv2.LINE_AA, 4)
        return frames.astype(np.float32) / 255

    return draw_frames


@pytest.fixture(scope="session")
def match_to_truth():
    """Found rows, with the `truth` and `true_heading_deg` of the nearest true one, and the `error_px` in pixels."""

    def attach_truth(detections, truth):
        scale = [1e5, 1, 1]
        error_px, row = KDTree(truth[["frame", "x", "y"]] * scale).query(detections[["frame", "x", "y"]] * scale)
        nearest = truth.iloc[row]
        return detections.assign(
            error_px=error_px, truth=nearest.truth.to_numpy(), true_heading_deg=nearest.heading_deg.to_numpy()
        )

    return attach_truth
