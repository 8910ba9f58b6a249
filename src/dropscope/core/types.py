"""Array type aliases. Docstrings give the shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.integer[Any]]
type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]
type PixelArray = NDArray[Any]
"""Pixels in the camera's own data type, which may be integer or floating point."""
type RecordArray = NDArray[np.void]
"""A structured array."""
