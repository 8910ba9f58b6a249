"""Compilation of the later stages' kernels in a second process, during the first run after installing.

numba compiles on one core. While the run compiles its detector, the second process fills numba's cache on disk by
measuring and linking a few synthetic droplets. Any kernel that it has not finished, the run compiles itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from dropscope.core.parallel import get_core_count, is_missing_from_cache
from dropscope.detect.cells import find_cells
from dropscope.droplets.readout.beadline import Beadlines
from dropscope.droplets.readout.beadline_kernels import segment_lines
from dropscope.imaging.outlines import decode_relative_rays, get_discs
from dropscope.link.settings import LinkSettings
from dropscope.link.table import link_rows
from dropscope.tracks.movement import compute_movement

PLANE_SIDE_PX = 64
DROPLET_COUNT = 60
FEATURE_COUNT = 8


@contextmanager
def precompile_kernels(dtype: np.dtype) -> Iterator[None]:
    """Compile kernels in a second process while the context is open, if they are not cached and a core is free.

    Parameters
    ----------
    dtype
        The type of the movie's pixels.
    """
    if get_core_count() == 1 or not is_missing_from_cache(segment_lines):
        yield
        return
    command = [sys.executable, "-P", "-m", __name__, dtype.name]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        except BaseException:
            process.kill()
            raise


def _compile_readout(dtype_name: str) -> None:
    plane = np.random.default_rng(0).integers(90, 100, (PLANE_SIDE_PX, PLANE_SIDE_PX)).astype(dtype_name)
    plane[PLANE_SIDE_PX // 2] = 0  # A beadline.
    circles = pd.DataFrame({"x": [PLANE_SIDE_PX / 2], "y": [PLANE_SIDE_PX / 2], "radius": [PLANE_SIDE_PX / 4]})
    beadlines = Beadlines(plane, get_discs(circles), decode_relative_rays(circles), None, None)
    beadlines.measure_relocation(plane, np.zeros(1, np.float32), np.zeros((1, 2)))
    find_cells(plane, circles)


def _compile_linker() -> None:
    rng = np.random.default_rng(0)
    columns = ["x", "y", *(f"feature_{index}" for index in range(FEATURE_COUNT))]
    droplets = pd.DataFrame(rng.random((DROPLET_COUNT, len(columns))), columns=columns).assign(radius=0.05)
    frames = [droplets.assign(frame=frame, x=droplets.x + rng.normal(0, 0.1, DROPLET_COUNT)) for frame in range(2)]
    table = pd.concat(frames, ignore_index=True)
    compute_movement(table.join(link_rows(table, LinkSettings()).columns))


if __name__ == "__main__":
    # In the order in which the run needs them.
    _compile_readout(sys.argv[1])
    _compile_linker()
