"""Which of a movie's declared images exist: acquisitions stop early, and channels skip frames or z planes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dropscope.core.types import BoolArray
from dropscope.io.movie.source import Index, Source


def find_images(source: Source, position: int) -> BoolArray:
    """Find the channels that each frame of a position has, with all their z planes.

    The frames end with the last that has an image. That one is dropped if it was cut short, which shows in its lack of
    a channel that every earlier frame has.

    Parameters
    ----------
    source
        Open file.
    position
        Index of the stage position.

    Returns
    -------
    BoolArray
        Shape (frames, channels).
    """
    present = np.zeros((min(source.frames, source.written_frames or source.frames), source.channels), bool)
    for frame, channel in np.ndindex(present.shape):
        stack = (Index(position, frame, plane, channel) for plane in range(source.planes))
        present[frame, channel] = all(map(source.has_image, stack))
    frame_count = int(np.flatnonzero(present.any(axis=1)).max(initial=-1)) + 1
    # Two frames cannot show that a channel was meant for every frame.
    is_finished_pair = frame_count == source.frames <= 2
    if (
        frame_count
        and not is_finished_pair
        and (present[: frame_count - 1].all(axis=0) > present[frame_count - 1]).any()
    ):
        frame_count -= 1
    return present[:frame_count]


def map_planes(indices: Collection[Index], plane_count: int) -> dict[tuple[int, int], int]:
    """Map the z planes that a channel never has to its nearest one, since channels can differ in their z-stacks.

    Parameters
    ----------
    indices
        The stored images.
    plane_count
        Number of z planes of the movie.

    Returns
    -------
    dict[tuple[int, int], int]
        The stored plane for each such (channel, plane).
    """
    planes_by_channel = defaultdict(set)
    for index in indices:
        planes_by_channel[index.channel].add(index.plane)
    if max(map(len, planes_by_channel.values()), default=0) < plane_count:
        return {}
    # In a single time point, a partial stack may have been aborted.
    is_repeated = len({index[:2] for index in indices}) > 1
    return {
        (channel, plane): min((abs(stored - plane), stored) for stored in planes)[1]
        for channel, planes in planes_by_channel.items()
        for plane in range(plane_count)
        if plane not in planes and (is_repeated or len(planes) == 1)
    }


def describe_missing_images(source: Source, present: Sequence[BoolArray], channels: Sequence[str]) -> Iterator[str]:
    """Yield notes for the positions, frames and images that a file declares but does not contain.

    Parameters
    ----------
    source
        Open file.
    present
        The result of `find_images` for each recorded position.
    channels
        Channel names.
    """
    frame_counts = [len(images) for images in present]
    if len(frame_counts) < source.positions:
        yield f"Only {len(frame_counts)} of {source.positions} positions were recorded: the acquisition stopped early."
    if min(frame_counts) < source.frames:
        count_text = (
            f"{min(frame_counts)} to {max(frame_counts)}, by position,"
            if min(frame_counts) < max(frame_counts)
            else min(frame_counts)
        )
        yield (
            f"Only the first {count_text} of {source.frames} frames are complete: the acquisition stopped early or "
            "the file is truncated. The rest are skipped."
        )
    for channel, count in zip(channels, np.concatenate(present).sum(axis=0), strict=True):
        if count < sum(frame_counts):
            yield f"'{channel}' was taken in {count:,} of {sum(frame_counts):,} frames, and is empty in the others."
