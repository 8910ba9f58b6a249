"""One field of view of a movie of swimmers."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from dropscope.core.errors import DropscopeError
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.imaging.background import compute_background_mean, compute_illumination_ratio, compute_pixel_median
from dropscope.imaging.registration import DriftEstimator
from dropscope.io.movie.movie import Movie
from dropscope.swimmers.crops import extract_depth_crops
from dropscope.swimmers.detector import BlobDetector
from dropscope.swimmers.settings import RecordingSettings

MAX_SAMPLE_COUNT = 25
MAX_SAMPLE_PIXELS = 160_000_000  # Very large frames get fewer samples.
MIN_SAMPLE_COUNT = 7
MIN_FRAMES = 3


class Recording:
    """One channel and position of a movie, as a sequence of frames.

    Parameters
    ----------
    movie
        An open movie.
    settings
        The channel, and calibration that overrides the file's.
    position
        Index from 0.
    """

    def __init__(self, movie: Movie, settings: RecordingSettings, position: int = 0) -> None:
        self.movie = movie
        self.position = position
        self.settings = settings
        self._channel = _choose_channel(movie, settings.channel)
        # ImageJ often saves a time-lapse as the slices of a z-stack.
        self.is_stack = movie.frames == 1 and movie.planes > 1
        self.frame_count = movie.planes if self.is_stack else movie.frames_at(position)
        self.pixel_size_um = settings.pixel_size or movie.pixel_size_um

    def read_frame(self, frame: int) -> PixelArray:
        """Read one frame, of shape (height, width), with non-finite pixels as 0.

        Parameters
        ----------
        frame
            Index from 0.
        """
        if self.is_stack:
            return self.movie.read(0, self._channel, position=self.position, plane=frame)
        image = self.movie.read(frame, self._channel, position=self.position)
        if image.shape != (self.movie.height, self.movie.width):
            raise DropscopeError(f"Frame {frame} of {self.movie} differs in size from the first.")
        return np.nan_to_num(image, copy=False, posinf=0, neginf=0) if image.dtype.kind == "f" else image

    def iterate_frames(self, description: str) -> Iterator[PixelArray]:
        """Read every frame in turn.

        Parameters
        ----------
        description
            The label of the progress bar.
        """
        return map(self.read_frame, track_progress(range(self.frame_count), description, self.frame_count))

    @cached_property
    def times_s(self) -> FloatArray | None:
        """The time of each frame in seconds, if known."""
        if self.settings.frame_rate:
            return np.arange(self.frame_count) / self.settings.frame_rate
        return None if self.is_stack else self.movie.times_s(self.position)

    @cached_property
    def intensity_scale(self) -> float:
        """The factor that puts intensities on the scale of an 8-bit camera."""
        return (
            1.0
            if self.movie.dtype == np.uint8
            else 200 / (float(np.abs(self.read_frame(self.frame_count // 2)).max()) or 1)
        )


class PreparedRecording:
    """A recording with a drift correction and a `detector`, both fitted to a sample of its frames.

    `shifts` holds the drift (x, y), in pixels, of each frame that has been read.

    Parameters
    ----------
    recording
        At least `MIN_FRAMES` frames.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        movie = recording.movie
        frame_count = recording.frame_count
        if frame_count < MIN_FRAMES:
            raise DropscopeError(
                f"{movie} has {frame_count} frame(s). Swimmers are distinguished from the background by their motion, "
                f"which takes at least {MIN_FRAMES}."
            )
        sample_count = min(
            frame_count, max(MIN_SAMPLE_COUNT, min(MAX_SAMPLE_COUNT, MAX_SAMPLE_PIXELS // (movie.height * movie.width)))
        )
        samples = {
            frame: recording.read_frame(frame)
            for frame in np.linspace(0, frame_count - 1, sample_count).round().astype(int)
        }
        self._sample_frames = _select_well_lit_frames(samples)
        self._drift = DriftEstimator.from_frames([samples[frame] for frame in self._sample_frames])
        self.shifts = np.zeros((frame_count, 2), int)
        self.detector = BlobDetector(
            [self._correct_drift(frame, samples.pop(frame)) for frame in self._sample_frames], recording.settings.length
        )

    def read_frame(self, frame: int) -> PixelArray:
        """Read one frame with its drift corrected, and record the drift in `shifts`.

        Parameters
        ----------
        frame
            Index from 0.
        """
        return self._correct_drift(frame, self.recording.read_frame(frame))

    def iterate_frames(self, description: str) -> Iterator[PixelArray]:
        """Read every frame in turn, with its drift corrected.

        Parameters
        ----------
        description
            The label of the progress bar.
        """
        return map(
            self.read_frame, track_progress(range(self.recording.frame_count), description, self.recording.frame_count)
        )

    def create_cropper(self, size: int) -> Callable[[PixelArray, RecordArray], FloatArray]:
        """Create a function that maps a frame and its blobs to depth crops, which are positive on the cell.

        Parameters
        ----------
        size
            The side of a crop, in pixels.
        """
        shape = self.recording.movie.height, self.recording.movie.width
        background = compute_background_mean(
            map(self.read_frame, self._sample_frames), self.detector.is_background, self.detector.background, shape
        )
        scale = self.recording.intensity_scale * (-1 if self.detector.is_dark else 1)
        return lambda image, blobs: scale * extract_depth_crops(image, background, blobs, size)

    def _correct_drift(self, frame: int, image: PixelArray) -> PixelArray:
        if self._drift is None:
            return image
        self.shifts[frame] = shift = self._drift.estimate_shift(image)
        return self._drift.correct_shift(image, shift)


def _select_well_lit_frames(samples: dict[int, PixelArray]) -> list[int]:
    """Select the frames within a factor of two of the median illumination, or all if there are none."""
    thumbnails = {frame: image[::8, ::8].astype(np.float32) for frame, image in samples.items()}
    median = compute_pixel_median(list(thumbnails.values()))
    well_lit = [frame for frame, image in thumbnails.items() if 0.5 < compute_illumination_ratio(image, median) < 2]
    return well_lit or list(thumbnails)


def _choose_channel(movie: Movie, channel: str | int | None) -> int:
    if channel is not None:
        return movie.channel_index(channel)
    choices = movie.transmitted or movie.channels
    if len(choices) > 1:
        raise DropscopeError(
            f"Choose the channel of {movie} that shows the swimmers with `channel`: {movie.channel_list()}."
        )
    return movie.channel_index(choices[0])
