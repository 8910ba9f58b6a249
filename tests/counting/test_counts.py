import re

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.api.counts import count
from dropscope.core.errors import DropscopeError
from dropscope.counting.counts import count_label_free
from dropscope.simulate.droplets.settings import Beadline, Cells, Optics
from tests.counting.samples import compute_accuracy, render_brightfield, write_crops

PROBABILITY_COLUMNS = ["p_empty", "p_single", "p_several"]


@pytest.fixture(scope="module")
def movie():
    return render_brightfield(frames=3)


@pytest.fixture(scope="module")
def field(movie):
    frames, truth = movie
    return frames[0], truth.query("frame == 0")


@pytest.mark.parametrize("beadline", [Beadline(), Beadline(angle=0), None])
def test_bundled_model_counts_with_and_without_beadline(beadline):
    frames, truth = render_brightfield(beadline=beadline)
    counts = count_label_free(frames[0], truth, min_confidence=0)
    assert compute_accuracy(counts, truth.cells) > 0.9
    np.testing.assert_allclose(counts[PROBABILITY_COLUMNS].sum(axis=1).where(counts.cells.notna(), 1), 1, atol=1e-5)


def test_count_is_invariant_to_gain_offset_and_pixel_type(field):
    image, circles = field
    rescaled = count_label_free(image / 4096 + 0.2, circles)
    np.testing.assert_allclose(
        rescaled[PROBABILITY_COLUMNS], count_label_free(image, circles)[PROBABILITY_COLUMNS], atol=5e-3
    )


@pytest.mark.parametrize("kind", ["noise", "flat", "nan", "fluorescence", "blurred", "misplaced"])
def test_count_abstains_on_out_of_distribution_images(field, kind):
    image, circles = field
    image = {
        "noise": lambda: np.random.default_rng(0).normal(100, 10, image.shape),
        "flat": lambda: np.full(image.shape, 77, np.uint8),
        "nan": lambda: image * np.nan,
        "fluorescence": lambda: render_brightfield(frames=3, brightfield=None, stain=None, barcodes={"dye": (1,)})[0][
            0
        ],
        "blurred": lambda: cv2.GaussianBlur(image, (0, 0), 7),
        "misplaced": lambda: image[::-1, ::-1],
    }[kind]()
    assert count_label_free(image, circles)[["cells", *PROBABILITY_COLUMNS]].isna().all(axis=None)


def add_bacteria(image, circles, rng, total_absorbance=1.5):
    absorbance = np.zeros(image.shape, np.float32)
    for droplet in circles.itertuples():
        x, y = np.array([droplet.x, droplet.y]) + droplet.radius * rng.uniform(-0.45, 0.45, 2)
        absorbance[round(y), round(x)] = total_absorbance
    return image * np.exp(-cv2.GaussianBlur(absorbance, (0, 0), 1.1))


def test_count_abstains_on_sparse_bacteria_but_not_on_empty_droplets():
    frames, truth = render_brightfield(beadline=None, cells=Cells(mean=0, debris=0), optics=Optics(dust=0.05))
    assert count_label_free(frames[0], truth).cells.eq(0).sum() > 0.9 * len(truth)
    image = add_bacteria(frames[0], truth.sample(frac=0.6, random_state=0), np.random.default_rng(0))
    assert count_label_free(image, truth).cells.isna().all()
    assert count_label_free(image, truth, abstain=False).p_empty.notna().all()
    faint = add_bacteria(frames[0], truth.sample(frac=0.3, random_state=0), np.random.default_rng(0), 0.3)
    assert count_label_free(faint, truth).cells.isna().all()


def test_count_abstains_on_bacteria_near_the_noise_level():
    """Each spot's peak is 1.7 times the noise, so only their excess over the bright spots of noise reveals them."""
    frames, truth = render_brightfield(beadline=None, cells=Cells(mean=0, debris=0), optics=Optics(dust=0))
    rng = np.random.default_rng(0)
    noise = 0.03 * np.median(frames[0]) * rng.standard_normal(frames[0].shape)
    assert count_label_free(frames[0] + noise, truth).cells.eq(0).mean() > 0.9
    image = add_bacteria(frames[0], truth.sample(frac=0.6, random_state=0), rng, 0.39)
    assert count_label_free(image + noise, truth).cells.isna().all()


def test_count_omits_uncertain_and_giant_droplets(field):
    image, circles = field
    counts = count_label_free(image, circles.assign(giant=circles.index == 3), min_confidence=0.97)
    assert counts.cells.isna().equals(~(counts.confidence >= 0.97))
    assert counts.loc[3, PROBABILITY_COLUMNS].isna().all()
    assert 0.05 < counts.cells.isna().mean() < 0.95


def test_count_returns_empty_table_without_droplets(field):
    image, circles = field
    assert list(count_label_free(image, circles[:0])) == ["cells", "confidence", *PROBABILITY_COLUMNS, "novelty"]
    assert count(np.full((90, 120), 50, np.uint8)).empty


def test_count_preserves_input_rows_and_columns(movie):
    frames, truth = movie
    table = truth.assign(note="a").sample(frac=1, random_state=0).reset_index(drop=True)
    counts = count(frames, table, min_confidence=0)
    pd.testing.assert_frame_equal(counts[["frame", "x", "y", "note"]], table[["frame", "x", "y", "note"]])
    assert compute_accuracy(counts, counts.cells_given) > 0.9


def test_count_command_detects_droplets(field, command, tmp_path):
    image, truth = field
    tifffile.imwrite(tmp_path / "field.tif", image)
    printed = command("count", tmp_path / "field.tif", "--min-confidence", 0, "-o", tmp_path / "counts.csv")
    low, high = map(int, re.search(r"interval (\d+)% to (\d+)%", printed).groups())
    assert low < 100 * (truth.cells > 0).mean() < high
    found = pd.read_csv(tmp_path / "counts.csv")
    nearest = [np.hypot(found.x - row.x, found.y - row.y).argmin() for row in truth.itertuples()]
    assert compute_accuracy(found.iloc[nearest].fillna(-1), truth.cells) > 0.9


@pytest.mark.parametrize("half_width", [21, 34])
def test_count_handles_crops_with_any_margin(field, tmp_path, half_width):
    image, truth = field
    write_crops(image, truth, [tmp_path] * len(truth), half_width)
    counts = count(tmp_path, min_confidence=0)
    assert counts.image.tolist() == [f"{index}.png" for index in truth.index]
    assert compute_accuracy(counts, truth.cells) > 0.88


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="frame"), "needs a column 'image' or 'frame'"),
        (lambda table: table.assign(frame=7), "no frame 7"),
        (lambda table: table.assign(radius=0), "not positive"),
        (lambda table: table.assign(x=table.y, y=table.x), "outside its image"),
    ],
)
def test_count_rejects_invalid_circles(movie, change, message):
    frames, truth = movie
    with pytest.raises(DropscopeError, match=message):
        count(frames, change(truth))
