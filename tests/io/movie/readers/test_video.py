from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie

FRAMES = 90
VIDEO_FORMATS = [
    ("avi", "rawvideo", "bgr24"),
    ("avi", "mjpeg", "yuvj420p"),
    ("avi", "mpeg4", "yuv420p"),
    ("avi", "libx264", "yuv420p"),
    ("mp4", "libx264", "yuv420p"),
    ("mov", "libx264", "yuv420p"),
    ("mkv", "ffv1", "gray"),
]


def write_video(directory, suffix, codec, pixel_format):
    """A bar moves one pixel a frame, so that each frame shows its own number."""
    path = directory / f"a.{suffix}"
    with av.open(path, "w", options={"movflags": "faststart"} if suffix in ("mp4", "mov") else {}) as container:
        stream = container.add_stream(codec, rate=20, options={"g": "12"})
        stream.cctx.width = 106
        stream.cctx.height = 32
        stream.cctx.pix_fmt = pixel_format
        for number in range(FRAMES):
            image = np.full((32, 106), 40, np.uint8)
            image[:, number : number + 9] = 220
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    return path


def decode_frame_index(image):
    return int(np.argmax(image.mean(axis=0) > 130))


@pytest.mark.parametrize("kind", VIDEO_FORMATS)
def test_video_random_access(tmp_path, kind):
    with open_movie(write_video(tmp_path, *kind)) as movie, ThreadPoolExecutor(4) as pool:
        assert (movie.frames, movie.height, movie.width) == (FRAMES, 32, 106)
        assert movie.times_s() is None and "plays at 20 frames per second" in movie.notes[0]
        assert np.median(movie.read()) == pytest.approx(40, abs=2)
        for order in ([89, 3, 50, 0, 77, 13], range(FRAMES), np.random.default_rng(0).permutation(FRAMES)):
            assert [decode_frame_index(image) for image in pool.map(movie.read, order)] == list(order)


@pytest.mark.parametrize("kind", VIDEO_FORMATS[:-1])
@pytest.mark.parametrize("truncated_fraction", [0.1, 0.25])
def test_truncated_video_ends_at_last_complete_frame(tmp_path, kind, truncated_fraction):
    path = write_video(tmp_path, *kind)
    content = path.read_bytes().partition(b"idx1")[0]
    path.write_bytes(content[: int(len(content) * (1 - truncated_fraction))])
    with open_movie(path) as movie:
        assert 10 < movie.frames < FRAMES and f"of {FRAMES} frames" in movie.notes[0]
        assert [decode_frame_index(movie.read(frame)) for frame in range(movie.frames)] == list(range(movie.frames))


def test_video_with_cp1252_tags(tmp_path):
    path = write_video(tmp_path, *VIDEO_FORMATS[1])
    path.write_bytes(path.read_bytes().replace(b"Lavf", "5 µm".encode("cp1252")))
    assert decode_frame_index(open_movie(path).read(7)) == 7


def test_video_playlist_is_rejected(tmp_path):
    write_video(tmp_path, *VIDEO_FORMATS[1])
    (tmp_path / "list.avi").write_text("ffconcat version 1.0\nfile a.avi\n")
    with pytest.raises(DropscopeError, match=r"list\.avi"):
        open_movie(tmp_path / "list.avi")


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_video_is_rotated_as_players_show_it(tmp_path, degrees):
    image = np.full((32, 48), 40, np.uint8)
    image[:8, :16] = 220
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=20, options={"crf": "1"}, width=48, height=32)
        stream.set_display_rotation(degrees)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image, "gray")), *stream.encode()])
    expected = np.rot90(image, degrees // 90)
    with open_movie(tmp_path / "a.mp4") as movie:
        assert (movie.height, movie.width) == expected.shape
        assert np.array_equal(movie.read() > 130, expected > 130)


@pytest.mark.parametrize("keyframe_interval", [1, 7])
def test_video_with_frames_faster_than_its_clock(tmp_path, keyframe_interval):
    """Matroska counts milliseconds, so at 3,000 frames per second three frames share each timestamp."""
    with av.open(tmp_path / "a.mkv", "w") as container:
        options = {"qp": "0", "g": str(keyframe_interval)}
        stream = container.add_stream("libx264", rate=3000, options=options, width=32, height=32, pix_fmt="gray")
        for frame in range(50):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32), 5 * frame, np.uint8), "gray")))
        container.mux(stream.encode())
    for frame in np.random.default_rng(0).permutation(50)[:20]:
        with open_movie(tmp_path / "a.mkv") as movie:
            assert movie.read(frame).mean() == 5 * frame
