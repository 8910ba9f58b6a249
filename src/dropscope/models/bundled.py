"""Location of the bundled weights."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
