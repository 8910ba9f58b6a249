"""Reader of in-memory arrays."""

from collections.abc import Sequence

import numpy as np

from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.axes import get_array_key, get_source_sizes, infer_axis_names
from dropscope.io.movie.source import Source


def get_default_axes(shape: tuple[int, ...]) -> str:
    """Infer axis letters from a shape. A last axis of size 1, 3 or 4 is colour.

    Parameters
    ----------
    shape
        Size of each axis.
    """
    image_axes = "YXS" if len(shape) > 2 and shape[-1] in (1, 3, 4) else "YX"
    return infer_axis_names("?" * (len(shape) - len(image_axes))) + image_axes


def open_array(
    array: PixelArray,
    axes: str | None = None,
    channels: Sequence[str] = (),
    pixel_size_um: float | None = None,
    times_s: Sequence[float] | FloatArray = (),
) -> Source:
    """Wrap an array without copying it.

    Parameters
    ----------
    array
        Pixels.
    axes
        One letter of PTZCYXS for each axis. None infers them from the shape.
    channels
        Channel names.
    pixel_size_um
        Pixel size in micrometres, or None if unknown.
    times_s
        Time of each frame in seconds, shape (frames,).
    """
    axes = axes.upper() if axes else get_default_axes(array.shape)
    if not (len(axes) == len(set(axes)) == array.ndim and set("YX") <= set(axes) <= set("PTZCYXS")):
        raise ValueError(f"the axes {axes} do not fit its shape {array.shape}")
    order = "".join(axis for axis in "PTZCYXS" if axis in axes)
    array = array.transpose([axes.index(axis) for axis in order])
    return Source(
        format="array",
        **get_source_sizes(order, array.shape),
        dtype=array.dtype,
        read=lambda index, region: np.array(array[get_array_key(order, index, region)]),
        times_s=lambda position: times_s,
        channel_names=channels,
        pixel_size_um=pixel_size_um,
    )
