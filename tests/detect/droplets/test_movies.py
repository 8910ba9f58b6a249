import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.detect.droplets.movies import detect_droplets, detect_frame, estimate_movie_parameters
from dropscope.detect.droplets.quality_control import check_detections, estimate_missed_fraction
from dropscope.detect.droplets.rays import CIRCLE_DTYPE
from dropscope.detect.droplets.temporal import confirm_outlines
from dropscope.io.movie.movie import Movie
from dropscope.models.model import load_model


def draw_rings(count, radius, shape=(150, 400)):
    image = np.full(shape, 180, np.uint8)
    for index in range(count):
        cv2.circle(image, (50 + index * 3 * radius, 70), radius, 60, 2, cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), 0.8)


def test_detect_command_handles_blank_first_frame(command, tmp_path):
    frames = np.stack([draw_rings(count, 15) for count in (0, 3, 5)])
    tifffile.imwrite(tmp_path / "movie.tif", frames, imagej=True, metadata={"axes": "TYX"})
    assert "8 droplets" in command("detect", tmp_path / "movie.tif", "-o", tmp_path / "found.csv")
    found = pd.read_csv(tmp_path / "found.csv")
    assert list(found) == [
        "position",
        "frame",
        "x",
        "y",
        "radius",
        "score",
        "at_border",
        "giant",
        "satellite",
        "bubble",
        "area",
        "aspect_ratio",
        "outline",
        "diameter_um",
    ]
    assert found.frame.tolist() == [1] * 3 + [2] * 5
    assert sorted(found.x[:3]) == pytest.approx([50, 95, 140], abs=0.15)
    with pytest.raises(DropscopeError, match="already exists"):
        command("detect", tmp_path / "movie.tif", "-o", tmp_path / "found.csv")


def test_detect_droplets_estimates_each_still_separately(tmp_path):
    for name, image in {
        "a10.png": draw_rings(2, 40, (200, 300)),
        "a2.png": draw_rings(6, 10),
        "a3.png": draw_rings(0, 9),
    }.items():
        cv2.imwrite(str(tmp_path / name), image)
    radii = detect_droplets(tmp_path).groupby("image", sort=False).radius
    assert radii.size().to_dict() == {"a2.png": 6, "a10.png": 2}
    assert radii.median().tolist() == pytest.approx([10, 40], abs=0.5)


def test_detect_droplets_estimates_each_position_in_named_channel():
    pixels = np.zeros((2, 1, 2, 150, 400), np.uint8)
    pixels[:, 0, 1] = draw_rings(5, 12), draw_rings(3, 35)
    found = detect_droplets(Movie.from_array(pixels, "PTCYX", channels=["one", "two"]), brightfield="two")
    assert found.position.tolist() == [0] * 5 + [1] * 3


def test_detect_droplets_skips_blurred_first_frame_for_estimation():
    sharp = draw_rings(6, 16)
    found = detect_droplets(np.stack([cv2.GaussianBlur(sharp, (0, 0), 4), sharp, sharp]))
    assert found[found.frame > 0].radius.tolist() == pytest.approx([16] * 12, abs=0.3)


def test_detect_command_reports_no_droplets(command, tmp_path):
    cv2.imwrite(str(tmp_path / "oil.png"), draw_rings(0, 9))
    text = command("detect", tmp_path / "oil.png", "-o", tmp_path / "found.csv")
    assert "No droplets" in text
    assert "radius of 4 px" in text
    assert pd.read_csv(tmp_path / "found.csv").empty


def test_check_detections_names_first_unclear_frame():
    table = pd.DataFrame({"position": 0, "frame": [0, 0, 1, 1], "score": [0.9, 0.8, 0.5, 0.52]})
    table = table.assign(x=[20, 40] * 2, y=20, radius=10)
    assert check_detections(table[:2], table[:2]) == []
    (warning,) = check_detections(table, table)
    assert warning.code == "unclear_rims"
    assert warning.values == {
        "unclear_image_count": 1,
        "image_count": 2,
        "min_median_score": pytest.approx(0.51),
    }
    assert "worst is position 0, frame 1" in warning.text


def test_detect_command_names_every_empty_still(command, tmp_path):
    (tmp_path / "stills").mkdir()
    for name, count in {"a1.png": 0, "a2.png": 4, "a3.png": 0}.items():
        cv2.imwrite(str(tmp_path / "stills" / name), draw_rings(count, 15))
    assert "2 of 3 images: a1.png; a3.png." in command("detect", tmp_path / "stills", "-o", tmp_path / "found.csv")


def test_missed_fraction_counts_undetected_droplets_but_not_oil():
    y, x = 24 * np.mgrid[1:21, 1:21].reshape(2, -1)
    packing = pd.DataFrame({"position": 0, "frame": 0, "x": x, "y": y, "radius": 11.0, "score": 0.9})
    is_removed = (abs(x - 252) < 120) & (abs(y - 252) < 120)

    def draw_packing(droplets):
        image = np.random.default_rng(0).normal(180, 3, (504, 504)).astype(np.uint8)
        for droplet in droplets.itertuples():
            cv2.circle(image, (droplet.x, droplet.y), 11, 60, 2, cv2.LINE_AA)
        return image

    assert estimate_missed_fraction(draw_packing(packing), packing) == 0
    assert estimate_missed_fraction(draw_packing(packing[~is_removed]), packing[~is_removed]) < 0.01
    missed_fraction = estimate_missed_fraction(draw_packing(packing), packing[~is_removed])
    assert missed_fraction == pytest.approx(is_removed.mean(), abs=0.06)
    (warning,) = check_detections(packing, packing[:1].assign(missed_fraction=missed_fraction))
    assert warning.code == "missed_droplets"


@pytest.mark.parametrize(("shift_px", "expected"), [(0, [95]), (8, [])])
def test_confirm_outlines_needs_still_droplet_in_neighbouring_frame(shift_px, expected):
    circles = np.zeros(5, CIRCLE_DTYPE)
    circles["x"], circles["y"], circles["radius"] = [95, 300, 65 + shift_px, 125, 155], 70, 14
    previous = np.full((150, 400), 180, np.uint8)
    for x in 65, 95, 125, 155:
        cv2.circle(previous, (x, 70), 14, 60, 2, cv2.LINE_AA)
    confirmed = confirm_outlines(circles[:2], circles[2:], [previous], 2, load_model(None, "detector"))
    assert confirmed["x"].tolist() == expected


def test_detect_droplets_combines_fluorescence_channels():
    pixels = np.full((2, 200, 400), 100, np.float32)
    for index in range(32):
        cv2.circle(pixels[index % 2], (40 + index % 8 * 44, 35 + index // 8 * 44), 17, 300, -1)
    noise = np.random.default_rng(0).normal(0, 3, pixels.shape)
    pixels = np.stack([cv2.GaussianBlur(plane, (0, 0), 1) for plane in pixels]) + noise
    pixels[1] = 100 + 0.2 * (pixels[1] - 100) + noise[0, ::-1]
    movie = Movie.from_array(pixels, "CYX", channels=["FAM", "HEX"])
    assert len(detect_droplets(movie, brightfield="FAM")) == 16
    channel = "FAM"
    parameters = estimate_movie_parameters(movie, channel, may_combine=True)
    assert len(detect_frame(movie, channel, (0, 0), movie.read(0, channel), parameters)) == 32
