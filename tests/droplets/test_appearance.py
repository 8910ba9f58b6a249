import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

from dropscope.droplets.appearance import embed
from dropscope.models.model import load_model
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation, Optics


def render_two_frames(**settings):
    """Render the pixels, and for each frame the circles of the same droplets in the same order."""
    chamber = Chamber(width=560, height=440, frames=2, radius=17, motion=0.5, fusion=0, seed=2_000_000)
    pixels, truth = render_droplets(DropletSimulation(chamber=chamber, **settings))
    truth = truth[truth.x.between(20, 540) & truth.y.between(20, 420)]
    truth = truth[truth.duplicated("truth", keep=False)].sort_values("truth")
    return pixels, truth[truth.frame == 0], truth[truth.frame == 1]


def compute_match_accuracy(first, second):
    return np.mean(linear_sum_assignment(first @ second.T, maximize=True)[1] == np.arange(len(first)))


@pytest.fixture(scope="module")
def beadlines():
    return render_two_frames()


def test_bundled_encoder_is_under_5_mb():
    assert load_model(None, "encoder").path.stat().st_size < 5e6


@pytest.mark.parametrize("stained", [True, False])
def test_embeddings_match_droplets_with_beadlines(beadlines, stained):
    pixels, *circles = beadlines
    features = [
        embed(image, stain if stained else None, frame_circles)
        for (image, stain), frame_circles in zip(pixels, circles, strict=True)
    ]
    assert features[0].dtype == np.float32
    assert np.linalg.norm(features[0], axis=1) == pytest.approx(1, abs=1e-5)
    assert len(features[0]) > 130
    assert compute_match_accuracy(*features) > 0.93


@pytest.mark.parametrize("optics", [Optics(), Optics(bits=8, fluorescence_photons=5000, softness_px=0.7)])
def test_embeddings_match_occupied_droplets_without_beadlines(optics):
    pixels, *circles = render_two_frames(beadline=None, cells=Cells(mean=0.7), optics=optics)
    features = [
        embed(*planes, frame_circles)[frame_circles.cells > 0]
        for planes, frame_circles in zip(pixels, circles, strict=True)
    ]
    assert compute_match_accuracy(*features) > 0.85


def test_embed_ignores_pixels_outside_droplet(beadlines):
    pixels, circles, _ = beadlines
    droplet, image = circles.iloc[[40]], pixels[0, 0]
    y, x = np.indices(image.shape)
    outside = np.hypot(x - droplet.x.item(), y - droplet.y.item()) > droplet.radius.item() + 1.6
    scrambled = np.where(outside, np.random.default_rng(0).integers(2**16, size=image.shape), image)
    moved = np.roll(scrambled, (7, -9), axis=(0, 1))
    elsewhere = droplet.assign(x=droplet.x - 9, y=droplet.y + 7)
    assert embed(moved, None, elsewhere) == pytest.approx(embed(image, None, droplet), abs=1e-4)


def test_embed_is_invariant_to_gain_offset_and_dtype(beadlines):
    (brightfield, stain), circles = beadlines[0][0], beadlines[1]
    rescaled = embed((brightfield - 2000.0) / 65535, stain * 3.0 + 500, circles)
    assert rescaled == pytest.approx(embed(brightfield, stain, circles), abs=2e-3)


@pytest.mark.parametrize("change", ["focus", "noise", "light", "magnification", "centre"])
def test_embed_is_robust_to_imaging_changes(beadlines, change):
    image, circles = beadlines[0][0, 0].astype(np.float32), beadlines[1]
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, len(circles))
    changed, changed_circles = {
        "focus": (cv2.GaussianBlur(image, (0, 0), 1.1), circles),
        "noise": (image * rng.normal(1, 0.06, image.shape), circles),
        "light": (image**1.3 * np.linspace(0.4, 1.6, image.shape[1]), circles),
        "magnification": (cv2.resize(image, None, fx=2, fy=2), circles[["x", "y", "radius"]] * 2 + [0.5, 0.5, 0]),
        "centre": (image, circles.assign(x=circles.x + np.cos(angle), y=circles.y + np.sin(angle))),
    }[change]
    assert compute_match_accuracy(embed(image, None, circles), embed(changed, None, changed_circles)) > 0.97


def test_embed_is_finite_for_degenerate_input(beadlines):
    (brightfield, stain), circles = beadlines[0][0], beadlines[1]
    with_nan = np.where(stain > np.quantile(stain, 0.99), np.nan, stain)
    assert embed(brightfield, stain, circles[:0]).shape == (0, 32)
    for images in (brightfield * 0, stain * 0), (brightfield, with_nan), (with_nan, None):
        assert np.isfinite(embed(*images, circles.assign(x=circles.x - 30))).all()


def test_rims_of_overlapping_droplets_do_not_change_embeddings():
    rng = np.random.default_rng(0)
    centres = np.indices((6, 6)).reshape(2, -1).T * 80.0 + 45
    y, x = np.mgrid[:500, :500]

    def draw_rim(centre):
        return 70 * np.exp(-0.5 * ((np.hypot(x - centre[0], y - centre[1]) - 17) / 1.5) ** 2)

    content = cv2.GaussianBlur(rng.normal(0, 60, x.shape), (0, 0), 2)
    alone = 200 + content - sum(map(draw_rim, centres))
    angles = rng.uniform(0, 2 * np.pi, 24)
    upper_centres = centres[:24] + 21 * np.column_stack([np.cos(angles), np.sin(angles)])
    overlapped = alone - sum(map(draw_rim, upper_centres))
    circles = pd.DataFrame(np.vstack([centres, upper_centres]), columns=["x", "y"]).assign(radius=17.0)

    expected = embed(alone, None, circles[:24])

    def compute_similarity(image, detected_circles):
        return (embed(image, None, detected_circles)[:24] * expected).sum(axis=1)

    assert np.median(compute_similarity(overlapped, circles[:36])) < 0.8  # No overlap is known.
    similarity = compute_similarity(overlapped, circles[:-6])
    assert np.median(similarity[:18]) > 0.95
    assert np.median(similarity[18:]) > 0.9  # These overlap undetected droplets.
    assert np.median(compute_similarity(alone, circles)) > 0.95  # False detections have no rim to remove.
