"""Mapping between an image's `Index` and the axes of a stored array.

Axes are named by letters: P (position), T (time), Z (plane), C (channel), Y (row), X (column) and S (colour sample).
"""

from collections.abc import Sequence
from typing import Any

from dropscope.io.movie.source import FULL_REGION, Index, Region


def get_source_sizes(axes: str, shape: Sequence[int]) -> dict[str, Any]:
    """Convert an array's shape to the size arguments of `Source`.

    Parameters
    ----------
    axes
        One letter for each axis of the array.
    shape
        Size of each axis.
    """
    names = dict(zip("PTZCYX", ["positions", "frames", "planes", "channels", "height", "width"], strict=True))
    return {names[axis]: int(size) for axis, size in zip(axes, shape, strict=True) if axis in names}


def infer_axis_names(axes: str) -> str:
    """Replace unknown axis letters by unused ones.

    Unused letters are selected in the order T, C, Z, P and assigned in the order P, T, Z, C.

    Parameters
    ----------
    axes
        Letters of the leading axes. Any letter other than P, T, Z and C is unknown.
    """
    unknown_count = sum(axis not in "PTZC" for axis in axes)
    unused_axes = [axis for axis in "TCZP" if axis not in axes][:unknown_count]
    if len(unused_axes) < unknown_count:
        raise ValueError(f"it has more axes ({axes}) than position, time, z and channel")
    names = (axis for axis in "PTZC" if axis in unused_axes)
    return "".join(axis if axis in "PTZC" else next(names) for axis in axes)


def get_array_key(axes: str, index: Index, region: Region = FULL_REGION) -> tuple[int | slice, ...]:
    """Get the subscript that selects an image from an array.

    All colour samples are selected, and element 0 of any unknown axis.

    Parameters
    ----------
    axes
        One letter for each axis of the array.
    index
        Index of the 2D image.
    region
        Row and column slices, in pixels.
    """
    key_by_axis: dict[str, Any] = dict(zip("PTZCYXS", [*index, *region, slice(None)], strict=True))
    return tuple(key_by_axis.get(axis, 0) for axis in axes)


def get_flat_index(axes: str, shape: Sequence[int], index: Index) -> int:
    """Get an image's index in a sequence that is stored in row-major order.

    Parameters
    ----------
    axes
        Letters of the sequence's axes, slowest first.
    shape
        Size of each axis.
    index
        Index of the 2D image.
    """
    flat_index = 0
    for axis, size in zip(axes, shape, strict=True):
        flat_index = flat_index * size + (index["PTZC".index(axis)] if axis in "PTZC" else 0)
    return flat_index
