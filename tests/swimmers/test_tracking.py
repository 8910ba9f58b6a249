import tracemalloc

import av
import cv2
import numpy as np
import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.detect.blobs import find_blobs
from dropscope.io.movie.movie import Movie
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.swimmers.crossings import resolve_crossings
from dropscope.swimmers.pipeline import swim
from dropscope.swimmers.settings import SwimSettings

SEPARATED_STARTS = [(30, 30, 5, 0.5), (210, 70, -4, 0), (40, 135, 3, -1)]


def make_noise(shape, level):
    return level * np.random.default_rng(0).standard_normal(shape, np.float32)


def add_camera_noise(frames, level=3):
    return np.clip(frames + make_noise(frames.shape, level), 0, 255).astype(np.uint8)


def make_dirty_background(shape=(160, 240)):
    smooth = cv2.GaussianBlur(make_noise(shape, 1), (0, 0), 3)
    return cv2.GaussianBlur(np.where(smooth > 0.15, 0.6, 1).astype(np.float32), (0, 0), 1)


def write_video(path, frames, **options):
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 20, {"crf": "30"} | options, width=240, height=160)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        video.mux(stream.encode())


def assert_tracks_match_truth(detections, truth, max_error_px=1.5):
    assert len(detections) == len(truth)
    assert detections.error_px.quantile(0.9) < max_error_px
    assert detections.track.nunique() == detections.groupby(["track", "truth"]).ngroups == truth.truth.nunique()


def test_blob_has_size_and_angle_of_ellipse():
    image = make_noise((100, 200), 1)
    image += cv2.ellipse(np.zeros_like(image), (150, 40), (20, 8), 30, 0, 360, 20, -1)
    (blob,) = find_blobs(image)
    assert blob[["x", "y", "length", "width", "heading_deg"]].tolist() == pytest.approx((150, 40, 41, 17, 30), abs=0.7)
    assert not len(find_blobs(make_noise((100, 200), 1)))


IMAGING_CONDITIONS = {
    "dark on dirt": lambda cells: add_camera_noise(180 * make_dirty_background() * (1 - 0.5 * cells)),
    "bright, 12 bits": lambda cells: (300 + 3000 * cells + make_noise(cells.shape, 30)).astype(np.uint16),
    "subtracted and thresholded": lambda cells: (
        255 - np.where(add_camera_noise(90 * cells) > 8, add_camera_noise(90 * cells), 0)
    ),
    "subtracted, float": lambda cells: make_noise(cells.shape, 5e-4) - 0.01 * cells,
    "a mask": lambda cells: 255 * (cells > 0.5).astype(np.uint8),
    "faint": lambda cells: add_camera_noise(150 - 7 * cells, 4),
    "flicker": lambda cells: add_camera_noise(
        150 * make_dirty_background() * (1 - 0.5 * cells) * (1 + make_noise((len(cells), 1, 1), 0.15))
    ),
    "light that shifts": lambda cells: add_camera_noise(
        150 * (1 - 0.5 * cells) * (1 + np.linspace(-0.3, 0.3, 30)[:, None, None] * np.linspace(-1, 1, 240))
    ),
}


@pytest.mark.parametrize("condition", IMAGING_CONDITIONS)
def test_swim_tracks_under_varied_imaging_conditions(condition, make_paths, draw_ellipses, match_to_truth):
    truth = make_paths(SEPARATED_STARTS)
    assert_tracks_match_truth(
        match_to_truth(swim(IMAGING_CONDITIONS[condition](draw_ellipses(truth))).table, truth), truth
    )


@pytest.mark.parametrize("scale", [0.3, 1, 4])
def test_swim_measures_shape_at_any_scale(scale, make_paths, draw_ellipses, match_to_truth):
    truth = make_paths(scale * np.array(SEPARATED_STARTS), 16)
    cells = draw_ellipses(truth, (round(160 * scale) | 1, round(240 * scale) | 1), (24 * scale, 8 * scale))
    detections = match_to_truth(swim(add_camera_noise(180 - 90 * cells)).table, truth)
    assert_tracks_match_truth(detections, truth, 0.4 * max(scale, 1))
    assert (detections.length.median(), detections.width.median()) == pytest.approx(
        (24 * scale, 8 * scale), rel=0.15, abs=1
    )
    assert np.cos(np.radians(detections.heading_deg - detections.true_heading_deg)).min() > 0.98


def test_initially_stationary_cell_is_tracked_without_ghost(make_paths, draw_ellipses, match_to_truth):
    truth = make_paths(SEPARATED_STARTS, 40)
    is_stationary = truth.truth == 1
    truth.loc[is_stationary, "x"] = 210 - 4 * (truth.frame[is_stationary] - 30).clip(lower=0)
    detections = match_to_truth(
        swim(add_camera_noise(180 * make_dirty_background() * (1 - 0.5 * draw_ellipses(truth)))).table, truth
    )
    assert_tracks_match_truth(detections, truth)
    assert detections.attached.eq((detections.truth == 1) & (detections.frame <= 30)).mean() > 0.97


def test_tracks_continue_through_crossing_and_gap(make_paths, draw_ellipses, match_to_truth):
    truth = make_paths([(45, 80, 5, 0), (120, 20, 0, 4), (20, 145, 6, 0)])
    truth = truth[~((truth.truth == 2) & truth.frame.between(10, 12))]
    detections = match_to_truth(swim(add_camera_noise(180 - 90 * draw_ellipses(truth))).table, truth)
    assert len(detections) == len(truth)
    assert detections.overlapping[detections.frame == 15].sum() == 2
    clear = detections[~detections.overlapping]
    assert detections.track.nunique() == clear.groupby(["track", "truth"]).ngroups == 3


def test_slowly_crossing_cells_get_low_probabilities(make_paths, draw_ellipses):
    truth = make_paths([(30, 62, 3, 0.6), (30, 98, 3, -0.6), (200, 140, -2, 0)], 60)
    table = swim(add_camera_noise(180 - 90 * draw_ellipses(truth)), SwimSettings(min_probability=0)).table
    track_probability = table.groupby("track").link_probability.prod()
    assert track_probability[table.track[table.y > 130].iloc[0]] > 0.95
    assert (track_probability[table.track[(table.frame == 0) & (table.y < 130)]] < 0.8).all()


@pytest.mark.parametrize("turns_back", [False, True])
def test_size_identifies_swimmers_after_a_long_overlap(turns_back, make_paths, draw_ellipses, match_to_truth):
    others = [(20 + 150 * (index % 2), 25 + 22 * index, 1.5, 0) for index in (0, 1, 8, 9)]
    truth = make_paths([(30, 0, 3, 0), (30, 0, 3, 0), *others], 100)
    offset = 0.6 * (truth.frame - 50)
    truth["y"] += np.where(truth.truth < 2, 125 + (offset.abs() if turns_back else offset) * (2 * truth.truth - 1), 0)
    sizes = [(28, 10), (20, 7), (24, 8), (22, 9), (26, 7), (21, 8)]
    cells = [draw_ellipses(truth[truth.truth == index], (250, 360), size) for index, size in enumerate(sizes)]
    detections = match_to_truth(swim(add_camera_noise(180 - 90 * np.max(cells, axis=0))).table, truth)
    apart = detections[(detections.frame - 50).abs() > 10]
    assert detections.track.nunique() == apart.groupby(["track", "truth"]).ngroups == 6


def test_crossing_at_border_is_less_probable_and_contradicted_link_is_lowered():
    rng = np.random.default_rng(0)
    track, frame = np.divmod(np.arange(8 * 64), 64)
    sizes = np.exp(rng.normal(2, 0.2, (8, 4))[track] + rng.normal(0, 0.05, (len(track), 4)))
    sizes[track == 1] = sizes[track == 0]
    sizes[(track == 2) & (frame >= 32)] *= 1.5
    table = pd.DataFrame(sizes, columns=["mass", "contrast", "length", "width"]).assign(
        track=track, frame=frame, x=frame, y=100.0 * track, overlapping=False, at_border=(track == 1) & (frame == 31)
    )
    is_weak = (track < 3) & (frame == 32)
    table["link_probability"] = np.select([frame == 0, is_weak], [np.nan, 0.6], 0.999)
    interior, at_border, contradicted = resolve_crossings(table).link_probability[is_weak]
    assert interior > 0.9
    assert 1 - at_border > 3 * (1 - interior)
    assert contradicted < 0.3


@pytest.mark.parametrize("contrast", [0, 18, 25])
def test_codec_noise_is_not_tracked(contrast, make_paths, draw_ellipses, match_to_truth, tmp_path):
    truth = make_paths([(20, 40, 4, 1)], 48)
    frames = add_camera_noise(130 - contrast * draw_ellipses(truth, size=(12, 6)), 8)
    write_video(tmp_path / "in.mp4", frames, g="12", preset="veryfast")
    result = swim(tmp_path / "in.mp4")
    if contrast:
        assert (match_to_truth(result.table, truth).error_px < 6).all()
        assert len(result.table) == len(truth)
    else:
        assert result.table.empty
        assert {warning.code for warning in result.warnings} >= {"mostly_noise", "no_swimmers"}


@pytest.mark.parametrize(("cells", "frame_rate"), [(110, 20), (45, 4)])
def test_probabilities_are_calibrated_for_crowded_or_fast_cells(cells, frame_rate, match_to_truth):
    scene = {"width": 480, "height": 400, "frames": 50, "pixel_size": 3.6, "seed": 3}
    images, truth = render_swimmers(SwimmerSimulation(cells=cells, frame_rate=frame_rate, **scene))
    detections = match_to_truth(swim(np.stack(list(images))).table, truth)
    before = detections.groupby("track")[["truth", "error_px"]].shift()
    links = detections[(detections.error_px < 6) & (before.error_px < 6)]
    wrong = before.truth[links.index] != links.truth
    assert len(links) > 0.5 * len(truth)
    assert wrong.sum() < 2.5 * (1 - links.link_probability).sum()
    assert wrong.mean() < 0.025


def test_drift_adds_no_detections_or_speed(make_paths, draw_ellipses, match_to_truth):
    truth = make_paths(SEPARATED_STARTS)
    drift = np.round(np.arange(30)[:, None] * [0.4, -0.2]).astype(int)
    frames = 180 * make_dirty_background() * (1 - 0.5 * draw_ellipses(truth))
    result = swim(
        add_camera_noise(np.stack([np.roll(frame, shift, (1, 0)) for frame, shift in zip(frames, drift, strict=True)]))
    )
    truth[["x", "y"]] += drift[truth.frame]
    detections = match_to_truth(result.table, truth)
    assert_tracks_match_truth(detections, truth)
    assert detections.speed_px_per_frame[detections.truth == 1].mean() == pytest.approx(4, abs=0.1)
    assert [warning.code for warning in result.warnings] == ["field_drift"]


def test_small_objects_raise_warning_and_can_be_selected(make_paths, draw_ellipses, match_to_truth):
    small = make_paths([(20, 15, 2, 0), (220, 30, -2, 0), (30, 145, 3, 0)])
    frames = add_camera_noise(
        180 - 90 * (draw_ellipses(small, size=(7, 3)) + draw_ellipses(make_paths([(50, 85, 5, 0)]), size=(60, 24)))
    )
    assert "--length" in swim(frames).notes[0]
    assert_tracks_match_truth(
        match_to_truth(swim(frames, SwimSettings(length=7)).table.query("length < 20"), small), small
    )


def test_unlit_frames_are_skipped(make_paths, draw_ellipses, match_to_truth):
    truth = make_paths(SEPARATED_STARTS)
    frames = 180 * make_dirty_background() * (1 - 0.5 * draw_ellipses(truth))
    frames[[0, 14]] = 0
    assert_tracks_match_truth(
        match_to_truth(swim(add_camera_noise(frames)).table, truth), truth[~truth.frame.isin([0, 14])]
    )


def test_compressed_video_produces_every_output(make_paths, draw_ellipses, match_to_truth, command, tmp_path):
    truth = make_paths(SEPARATED_STARTS)
    write_video(tmp_path / "in.mp4", add_camera_noise(180 * make_dirty_background() * (1 - 0.5 * draw_ellipses(truth))))
    names = {"-o": "tracks.csv", "--summary": "each.csv", "--report": "page.html", "--video": "out.mp4"}
    outputs = [argument for option, name in names.items() for argument in (option, tmp_path / name)]
    command("swim", tmp_path / "in.mp4", "--pixel-size", 2, "--frame-rate", 20, *outputs)
    assert_tracks_match_truth(match_to_truth(pd.read_csv(tmp_path / "tracks.csv"), truth), truth)
    speeds = sorted(pd.read_csv(tmp_path / "each.csv").mean_speed_um_per_s)
    assert speeds == pytest.approx([126.5, 160, 201], rel=0.04)
    assert "median swimming speed" in (tmp_path / "page.html").read_text(encoding="utf-8")
    with av.open(tmp_path / "out.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 30
    assert np.ptp(frames[-1], axis=2).max() > 100
    with pytest.raises(DropscopeError, match="already exists"):
        command("swim", tmp_path / "in.mp4", "-o", tmp_path / "new.csv", "--video", tmp_path / "out.mp4")
    with pytest.raises(DropscopeError, match="already an input"):
        command("swim", tmp_path / "in.mp4", "-o", tmp_path / "new.csv", "--video", tmp_path / "in.mp4", "--overwrite")
    assert not (tmp_path / "new.csv").exists()


@pytest.mark.parametrize(
    "frames", [np.zeros((5, 40, 60), np.uint8), add_camera_noise(180 * make_dirty_background() * np.ones((12, 1, 1)))]
)
def test_empty_movie_raises_warning(frames):
    result = swim(frames)
    assert result.table.empty
    assert result.tracks.empty
    assert "No swimmers" in result.notes[0]


def test_swim_handles_positions_planes_and_channels(make_paths, draw_ellipses):
    frames = add_camera_noise(180 - 90 * draw_ellipses(make_paths(SEPARATED_STARTS, 12)))
    table = swim(Movie.from_array(np.stack([frames, frames]), "PTYX")).table
    assert table.groupby("position").track.unique().map(sorted).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert len(swim(Movie.from_array(frames, "ZYX")).table) == 36
    channels = Movie.from_array(np.stack([0 * frames, frames], 1), channels=["a", "b"])
    assert len(swim(channels, SwimSettings(channel="b")).table) == 36
    with pytest.raises(DropscopeError, match="`channel`"):
        swim(channels)
    with pytest.raises(DropscopeError, match="at least 3"):
        swim(frames[0])


def test_memory_does_not_grow_with_frame_count(make_paths, draw_ellipses):
    loop = add_camera_noise(180 - 90 * draw_ellipses(make_paths(SEPARATED_STARTS)))
    swim(loop)
    peaks = []
    for repeats in (1, 6):
        frames = np.concatenate([loop, loop[::-1]] * repeats)
        tracemalloc.start()
        swim(frames)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * frames.nbytes


@pytest.mark.parametrize(("persistence", "step", "min_linked_fraction"), [(0.98, 25, 0.9), (0, 3, 0.9), (0, 40, None)])
def test_point_links_are_calibrated_for_swimmers_and_random_walks(persistence, step, min_linked_fraction):
    rng = np.random.default_rng(1)
    xy, velocity, rows = rng.uniform(0, 600, (80, 2)), rng.normal(0, step, (80, 2)), []
    for frame in range(30):
        rows.append(pd.DataFrame(xy % 600, columns=["x", "y"]).assign(frame=frame, truth=range(80)))
        velocity = persistence * velocity + np.sqrt(1 - persistence**2) * rng.normal(0, step, (80, 2))
        xy = xy + velocity / 2
    table = swim(pd.concat(rows, ignore_index=True)).table
    links = table.link_probability.notna()
    wrong = (table.groupby("track").truth.shift() != table.truth) & links
    if min_linked_fraction is None:  # Steps of a third of the spacing are ambiguous.
        assert links.mean() < 0.5
    else:
        assert links.mean() >= min_linked_fraction
    assert wrong.sum() <= 0.1 * links.sum() + 3
    assert wrong.mean() < 0.02
