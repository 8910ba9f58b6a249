"""Digests of single frames, which key the cache of a movie whose files keep changing."""

import numpy as np

from dropscope.core.checksums import compute_digest
from dropscope.core.parallel import map_in_threads
from dropscope.io.movie.movie import Movie


class FrameDigests:
    """The digest of each frame's pixels, computed on first use.

    Parameters
    ----------
    movie
        The open movie.
    previous
        The digests of an earlier state of the same acquisition. Those of frames that already had a successor are kept.
    """

    def __init__(self, movie: Movie, previous: FrameDigests | None = None) -> None:
        self._movie = movie
        self._digests: dict[tuple[int, int], str] = {}
        if previous and (previous._movie.channels, previous._movie.positions) == (movie.channels, movie.positions):
            self._digests = {
                (position, frame): digest
                for (position, frame), digest in previous._digests.copy().items()
                if frame < previous._movie.frames_at(position) - 1
            }

    def get_digest(self, position: int, frame: int) -> str:
        """Get the digest of all channels of a frame.

        Parameters
        ----------
        position, frame
            Indices of the frame.
        """
        movie = self._movie

        def digest_channel(channel: str) -> str:
            if not movie.has_image(frame, channel, position=position):
                return channel
            pixels = movie.read(frame, channel, position=position)
            return compute_digest(channel, pixels.shape, pixels.dtype, pixels.view(np.uint8).data)

        if (position, frame) not in self._digests:
            self._digests[position, frame] = compute_digest(*map_in_threads(digest_channel, movie.channels))
        return self._digests[position, frame]
