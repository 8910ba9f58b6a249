"""Counting without learning, as in the counting paper's comparison: Hough circles, MSER and a threshold."""

from collections.abc import Callable

import cv2
import numpy as np

SIZE = 64
INTERIOR_MASK = cv2.circle(np.zeros((SIZE, SIZE), np.uint8), (SIZE // 2, SIZE // 2), 24, 1, -1).astype(bool)
Counter = Callable[[np.ndarray, float], int]


def count_by_hough(image: np.ndarray, votes: float) -> int:
    """Count the cell-sized Hough circles."""
    circles = cv2.HoughCircles(image, cv2.HOUGH_GRADIENT, 1, 7, param1=80, param2=votes, minRadius=3, maxRadius=7)
    return 0 if circles is None else len(circles.reshape(-1, 3))


def count_by_mser(image: np.ndarray, delta: float) -> int:
    """Count the compact maximally stable extremal regions."""
    regions, boxes = cv2.MSER_create(int(delta), 8, 160).detectRegions(image)
    mask = np.zeros_like(image)
    for region, (_, _, width, height) in zip(regions, boxes, strict=True):
        if max(width, height) < 1.6 * min(width, height):
            mask[region[:, 1], region[:, 0]] = 1
    return cv2.connectedComponents(mask)[0] - 1


def count_by_threshold(image: np.ndarray, level: float) -> int:
    """Count the compact regions that deviate from mid-grey by more than `level`."""
    mask = cv2.morphologyEx(np.uint8(abs(image - 128.0) > level), cv2.MORPH_CLOSE, np.ones((3, 3)))
    _, _, width, height, area = cv2.connectedComponentsWithStats(mask)[2][1:].T
    return int(np.sum((area > 20) & (np.maximum(width, height) < 1.8 * np.minimum(width, height))))


# Each method with the values that its main setting is tuned over.
PEERS: dict[str, tuple[Counter, range]] = {
    "Hough": (count_by_hough, range(5, 16)),
    "MSER": (count_by_mser, range(1, 22, 2)),
    "Threshold": (count_by_threshold, range(6, 72, 6)),
}


def count_with(method: Counter, setting: float, crops: np.ndarray) -> np.ndarray:
    """Count 0, 1 or 2 cells in crops of shape (droplets, 1, SIZE, SIZE), with the rim and the surroundings masked."""
    level = np.median(crops[:, 0, INTERIOR_MASK], axis=1)[:, None, None]
    images = np.where(INTERIOR_MASK, 128 * crops[:, 0] / level, 128).clip(0, 255).astype(np.uint8)
    return np.minimum([method(image, setting) for image in images], 2)
