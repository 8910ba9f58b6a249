"""A random still with its true outlines."""

from typing import NamedTuple

import cv2
import numpy as np

from dropscope.core.types import BoolArray, FloatArray
from dropscope.imaging.outlines import RAY_COUNT, convert_polygons_to_rays
from dropscope.simulate.stills.canvas import OVERSAMPLING, Objects, blur_canvas, create_canvas
from dropscope.simulate.stills.clutter import paint_annotations, paint_dish
from dropscope.simulate.stills.layouts import Layout, sample_channels, sample_emulsion, sample_wells
from dropscope.simulate.stills.optics import convert_to_intensity, render_fluorescent, render_transmitted
from dropscope.simulate.stills.sampling import sample_field, sample_log_uniform, sample_optional

KIND_PROBABILITIES = {"emulsion": 0.57, "wells": 0.08, "channels": 0.23, "dish": 0.06, "empty": 0.06}
LAYOUTS = {"wells": sample_wells, "channels": sample_channels}


class Still(NamedTuple):
    """A simulated image and its droplets, including those that the border cuts."""

    image: FloatArray
    """Shape (side, side), in grey levels from 0 to 255."""
    centres: FloatArray
    """Centroids (x, y) in pixels, shape (n, 2)."""
    rays: FloatArray
    """Outlines in pixels, shape (n, RAY_COUNT)."""
    kind: str
    """A key of `KIND_PROBABILITIES`. A dish has cells, and no droplets."""


def render_still(seed: int, side: int = 128, radius: float | None = None, kind: str | None = None) -> Still:
    """Render a random still.

    Parameters
    ----------
    seed
        Determines the scene.
    side
        Side in pixels.
    radius
        Typical radius in pixels. By default it is mostly from 3.5 to 12, and otherwise from 1.3 to 45.
    kind
        A key of `KIND_PROBABILITIES`. By default it is drawn.
    """
    rng = np.random.default_rng(seed)
    radius = radius or sample_log_uniform(rng, *((3.8, 13) if rng.random() < 0.8 else (1.6, 45)))
    kind = kind or str(rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())))
    extent = 0.72 * side + 2 * radius
    droplets, walls = _place_layout(rng, LAYOUTS.get(kind, sample_emulsion)(rng, radius, extent), side, radius)
    layers = [Objects(droplets.centres[:0], droplets.rays[:0]) if kind in ("dish", "empty") else droplets]
    is_fluorescent = rng.random() < {"wells": 0.7, "channels": 0.1}.get(kind, 0.33)
    if kind == "emulsion" and rng.random() < (0.3 if is_fluorescent else 0.08):
        layers.append(_sample_second_layer(rng, droplets, side, radius))

    if kind == "dish":
        canvas = create_canvas(side)
        paint_dish(rng, canvas, droplets.centres[rng.random(len(droplets.centres)) < rng.uniform(0.1, 0.8)], radius)
        intensity, contrast = convert_to_intensity(rng, canvas, radius)
    else:
        render = render_fluorescent if is_fluorescent else render_transmitted
        intensity, contrast = render(rng, side, layers, walls, radius)
    centres = np.concatenate([layer.centres for layer in layers])
    rays = np.concatenate([layer.rays[:, :: layer.rays.shape[1] // RAY_COUNT] for layer in layers])
    intensity, is_visible = _apply_field_stop(rng, intensity, centres)
    image = _apply_camera(rng, intensity, contrast, radius)
    if rng.random() < 0.05:
        paint_annotations(rng, image)
    return Still(image, centres[is_visible], rays[is_visible], kind)


def _place_layout(
    rng: np.random.Generator, layout: Layout, side: int, radius: float
) -> tuple[Objects, list[FloatArray]]:
    """Bend, rotate and centre a layout, and drop the droplets that lie outside the image."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else rng.integers(4) * np.pi / 2 + rng.normal(0, 0.02)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    wavenumber = 1 / (radius * rng.uniform(2.5, 8))
    amplitude = sample_optional(rng, 0.25 if layout.walls else 0.05, 0, 0.5) / wavenumber

    def transform(points: FloatArray) -> FloatArray:
        bent = points + amplitude * np.sin(wavenumber * points[..., :1]) * [0, 1]
        return bent @ rotation + side / 2

    polygons = transform(layout.polygons)
    is_in_view = ((polygons.max(axis=1) > -1) & (polygons.min(axis=1) < side)).all(axis=1)
    centres, rays = convert_polygons_to_rays(polygons[is_in_view], polygons.shape[1])
    contains_centroid = rays.min(axis=1) > 0.15 * rays.mean(axis=1)  # Rays cannot describe a tightly bent plug.
    return Objects(centres[contains_centroid], rays[contains_centroid]), [transform(wall) for wall in layout.walls]


def _sample_second_layer(rng: np.random.Generator, first: Objects, side: int, radius: float) -> Objects:
    """Draw droplets that rest between those of the first layer."""
    second, _ = _place_layout(rng, sample_emulsion(rng, radius, 0.72 * side), side, radius)
    distances = np.linalg.norm(second.centres[:, None] - first.centres, axis=2) / first.rays.mean(axis=1)
    is_kept = (distances.min(axis=1, initial=np.inf) > 0.8) & (rng.random(len(distances)) < rng.uniform(0.1, 1))
    return Objects(second.centres[is_kept], second.rays[is_kept])


def _apply_field_stop(
    rng: np.random.Generator, intensity: FloatArray, centres: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """At times, darken everything outside a circle or beyond a straight edge. Return which centres stay visible."""
    if rng.random() > 0.08:
        return intensity, np.ones(len(centres), bool)
    side = len(intensity) / OVERSAMPLING
    stop_radius = side * sample_log_uniform(rng, 0.3, 8)
    angle = rng.uniform(0, 2 * np.pi)
    x, y = side / 2 + max(stop_radius - rng.uniform(0.1, 0.5) * side, 0) * np.array([np.cos(angle), np.sin(angle)])
    positions = np.arange(len(intensity), dtype=np.float32) / OVERSAMPLING
    aperture = (np.hypot(positions - x, positions[:, None] - y) < stop_radius).astype(np.float32)
    aperture = blur_canvas(aperture, rng.uniform(0.2, 1.5))
    outside = rng.uniform(0, 0.3) * intensity.mean()
    return outside + aperture * (intensity - outside), np.hypot(*(centres - [x, y]).T) < stop_radius


def _apply_camera(rng: np.random.Generator, intensity: FloatArray, contrast: float, radius: float) -> FloatArray:
    """Add uneven illumination, noise, saturation, gamma, quantisation and JPEG compression, and bin the pixels."""
    size = len(intensity)
    unevenness = sample_optional(rng, 0.7, 0, 0.35) * min(1, 3 * contrast)
    intensity = intensity * np.exp(unevenness * sample_field(rng, size, rng.uniform(0.3, 1.5) * size))
    # A larger droplet has more pixels on its rim, and is visible in more noise.
    noise = rng.standard_normal((size, size), np.float32)
    if rng.random() < 0.3:
        noise = 2 * blur_canvas(noise, rng.uniform(0.3, 0.7))
    noise *= contrast * sample_log_uniform(rng, 0.01, min(0.06 * radius, 0.6))
    intensity = intensity + noise * np.sqrt(intensity.clip(0) / np.median(intensity)).clip(0.5, 2)
    white = np.quantile(intensity[::4, ::4], rng.uniform(0.8, 1) if rng.random() < 0.1 and contrast < 0.8 else 1)
    gamma = 1 - sample_optional(rng, 0.3, -0.3, 0.55)
    image = (255 * (intensity / white).clip(0, 1) ** gamma).astype(np.float32)
    contrast_levels = 255 * contrast / white
    is_compressed = rng.random() < 0.3 and contrast_levels > 12
    if is_compressed:
        quality = int(rng.integers(25 if contrast_levels > 40 else 70, 95))
        _, encoded = cv2.imencode(".jpg", np.rint(image).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.float32)
    if rng.random() < 0.1:  # A camera's sharpening filter.
        image = (image + rng.uniform(0.3, 1.5) * (image - blur_canvas(image, 0.8))).clip(0, 255)
    image = cv2.resize(image, None, fx=1 / OVERSAMPLING, fy=1 / OVERSAMPLING, interpolation=cv2.INTER_AREA)
    return np.rint(image) if rng.random() < 0.4 and contrast_levels > 5 else image
