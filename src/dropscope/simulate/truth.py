"""The file name of a simulation's ground truth."""

from pathlib import Path

from dropscope.core.files import PathLike


def get_truth_path(movie: PathLike) -> Path:
    """Get the path of the ground-truth table beside a simulated movie.

    Parameters
    ----------
    movie
        Path of the movie. Both movie.ome.tif and movie.tif give movie.truth.csv.
    """
    return Path(movie).with_name(Path(movie).stem.removesuffix(".ome") + ".truth.csv")
