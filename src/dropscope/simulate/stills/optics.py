"""Image formation in transmitted light and in fluorescence, before the camera."""

import numpy as np

from dropscope.core.types import FloatArray
from dropscope.simulate.stills.canvas import OVERSAMPLING, Objects, blur_canvas, create_canvas, paint_objects
from dropscope.simulate.stills.clutter import paint_contents, paint_specks, paint_walls
from dropscope.simulate.stills.profiles import FILLED, sample_fluorescent_profile, sample_transmitted_profile
from dropscope.simulate.stills.sampling import sample_field, sample_log_uniform, sample_optional


def render_transmitted(
    rng: np.random.Generator, side: int, layers: list[Objects], walls: list[FloatArray], radius: float
) -> tuple[FloatArray, float]:
    """Render bright-field, phase contrast or dark-field. Return the intensity, and the contrast of a rim.

    Parameters
    ----------
    rng
        Random generator.
    side
        Side of the finished image in pixels.
    layers
        The droplets in focus, and optionally those of a second layer.
    walls
        Polylines in pixels, each of shape (vertices, 2).
    radius
        Typical radius in pixels.
    """
    canvas = create_canvas(side)
    rim = sample_transmitted_profile(rng, radius)
    droplets = layers[0]
    count = len(droplets.centres)
    paint_objects(canvas, droplets, rim, np.exp(rng.normal(0, rng.uniform(0, 0.25), count)))
    if rng.random() < 0.5:  # A film between two droplets is no darker than one rim.
        canvas = np.maximum(canvas, (rim.edge.min() + rim.body.min()) * rng.uniform(0.7, 1.3), dtype=np.float32)
    if rng.random() < 0.3:  # Contents that absorb, and air bubbles.
        is_filled = rng.random(count) < sample_log_uniform(rng, 0.03, 0.6)
        filled = Objects(droplets.centres[is_filled], droplets.rays[is_filled])
        profile = FILLED if rng.random() < 0.5 else sample_transmitted_profile(rng, radius)
        paint_objects(canvas, filled, profile, rng.uniform(0, 1, is_filled.sum()) * (-1 if profile is FILLED else 4))
    for second in layers[1:]:
        layer = create_canvas(side)
        paint_objects(layer, second, rim, rng.uniform(0.6, 1.2, len(second.centres)))
        canvas += blur_canvas(layer, rng.uniform(0.1, 0.7))
    canvas *= np.exp(sample_optional(rng, 0.4, 0, 0.5) * sample_field(rng, len(canvas), rng.uniform(40, 250)))
    paint_contents(rng, canvas, droplets, rim)
    paint_walls(rng, canvas, walls)
    paint_specks(rng, canvas)
    return convert_to_intensity(rng, canvas, radius)


def convert_to_intensity(rng: np.random.Generator, canvas: FloatArray, radius: float) -> tuple[FloatArray, float]:
    """Scale, blur and exponentiate a log transmittance. Return the intensity, and the contrast of a rim.

    Parameters
    ----------
    rng
        Random generator.
    canvas
        Log transmittance relative to a rim of depth 1, shape (height, width).
    radius
        Typical radius in pixels, which bounds the blur.
    """
    depth = sample_log_uniform(rng, 0.04, 2.5)
    texture = sample_field(rng, len(canvas), sample_log_uniform(rng, 3, 40))
    canvas = canvas + sample_optional(rng, 0.4, 0, 0.09) * texture
    intensity = np.exp(min(depth, 0.6) * canvas.clip(0, 2) + depth * canvas.clip(None, 0))
    if rng.random() < 0.15:  # Bright rims.
        intensity = intensity.max() * rng.uniform(1, 1.5) - intensity
    blur_px = sample_log_uniform(rng, 0.15, max(0.5, min(0.14 * radius, 1.6)))
    sharp = blur_canvas(intensity, blur_px)
    if rng.random() < 0.15:  # A tilted focal plane.
        weight = (0.5 + 0.5 * sample_field(rng, len(canvas), len(canvas))).clip(0, 1)
        sharp += weight * (blur_canvas(intensity, 1.8 * blur_px) - sharp)
    return sharp, (1 - np.exp(-depth)) * 0.5 / np.hypot(0.5, blur_px)


def render_fluorescent(
    rng: np.random.Generator, side: int, layers: list[Objects], walls: list[FloatArray], radius: float
) -> tuple[FloatArray, float]:
    """Render fluorescent droplets, dim beside bright. Return the intensity, and the contrast of a dim droplet.

    Parameters
    ----------
    rng
        Random generator.
    side
        Side of the finished image in pixels.
    layers
        The droplets in focus, and optionally those of a second layer.
    walls
        Polylines in pixels, each of shape (vertices, 2).
    radius
        Typical radius in pixels.
    """
    canvas = create_canvas(side)
    profile = sample_fluorescent_profile(rng)
    positive_fraction = sample_optional(rng, 0.75, 0, 1) ** 2
    positive_gain = sample_log_uniform(rng, 1.5, 15)
    spread = sample_log_uniform(rng, 0.03, 0.45)
    for index, droplets in enumerate(layers):
        count = len(droplets.centres)
        gains = np.where(rng.random(count) < positive_fraction, positive_gain ** rng.uniform(0.6, 1, count), 1)
        layer = create_canvas(side)
        paint_objects(layer, droplets, profile, gains * np.exp(rng.normal(0, spread, count)))
        canvas += blur_canvas(layer, radius * rng.uniform(0.03, 0.15)) * rng.uniform(0.6, 1) if index else layer
    clutter = create_canvas(side)
    if rng.random() < 0.35:
        paint_contents(rng, clutter, layers[0], profile._replace(body=-profile.body))
    if rng.random() < 0.4:
        paint_walls(rng, clutter, walls)
        paint_specks(rng, clutter)
    canvas -= sample_log_uniform(rng, 0.3, 4) * clutter.clip(None, 0)
    blur_px = max(radius * sample_log_uniform(rng, 0.025, 0.25), 0.2)
    haze = sample_optional(rng, 0.6, 0, 1.2) * blur_canvas(canvas, min(radius * rng.uniform(0.4, 1.2), 6))
    background = sample_field(rng, len(canvas), OVERSAMPLING * radius * rng.uniform(2.5, 10))
    canvas = blur_canvas(canvas, blur_px) + haze + sample_optional(rng, 0.5, 0, 0.3) * background
    canvas += sample_log_uniform(rng, 0.05, 4) - min(canvas.min(), 0)
    if rng.random() < 0.08:  # The dye is in the oil.
        canvas = 1.2 * canvas.max() - canvas
    return canvas, 0.8
