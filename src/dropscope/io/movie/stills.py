"""Directories of stills and crops, and the matching of a table's rows to images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.types import IntArray
from dropscope.io.movie.filenames.grid import UnclearNamesError
from dropscope.io.movie.movie import Movie, MovieSource, list_image_files, open_movie
from dropscope.io.movie.positions import find_wells

BACKGROUND_SUFFIX = ".empty"


def open_images(source: MovieSource, pattern: str | None = None) -> Movie:
    """Open a movie whose images are analysed one by one. Files whose names form no movie are opened as stills.

    Parameters
    ----------
    source
        Path, glob, array or open movie.
    pattern
        The roles of the parts of the file names. None infers them.
    """
    try:
        return open_movie(source, pattern=pattern)
    except DropscopeError as error:
        if not isinstance(error.__cause__, UnclearNamesError):
            raise
    return open_movie(source, pattern=pattern, stills=True)


def label_images(movie: Movie) -> pd.DataFrame:
    """Tabulate `position` and `frame` for every image, with `image`, `well` and `position_name` if the movie has them.

    Parameters
    ----------
    movie
        Open movie.
    """
    table = pd.DataFrame(movie.list_images(), columns=["position", "frame"])
    if movie.image_names:
        table["image"] = movie.image_names
    return insert_position_names(table, movie.position_names)


def insert_position_names(table: pd.DataFrame, position_names: Sequence[str]) -> pd.DataFrame:
    """Return a table with `well`, if the names state one, and `position_name` after its column `position`.

    Parameters
    ----------
    table
        Rows with a column `position`.
    position_names
        Name of each position, or empty if the movie has no names.
    """
    table = table.copy(deep=False)
    for column, names in (("position_name", position_names), ("well", find_wells(position_names))):
        if names and column not in table:
            table.insert(table.columns.get_loc("position") + 1, column, np.take(names, table.position.astype(int)))
    return table


def list_crop_files(directory: PathLike) -> list[Path]:
    """List the images in a directory tree, excluding background images.

    Parameters
    ----------
    directory
        Path of the directory.
    """
    if not (files := _list_images_recursively(Path(directory))):
        raise DropscopeError(f"{directory} holds no images.")
    return files


def get_background_path(crop_path: Path) -> Path:
    """Get the path of a crop's empty-nozzle background: A01.empty.png for A01.png.

    Parameters
    ----------
    crop_path
        Path of the crop.
    """
    return crop_path.with_stem(crop_path.stem + BACKGROUND_SUFFIX)


def get_relative_names(files: list[Path], directory: PathLike) -> list[str]:
    """Get the POSIX paths of files relative to a directory.

    Parameters
    ----------
    files
        Paths below `directory`.
    directory
        Path of the directory.
    """
    return [file.relative_to(directory).as_posix() for file in files]


def _list_images_recursively(directory: Path) -> list[Path]:
    files = [file for file in list_image_files(directory) if not file.stem.endswith(BACKGROUND_SUFFIX)]
    subdirectories = sorted(
        path for path in directory.iterdir() if not path.name.startswith((".", "__")) and path.is_dir()
    )
    return files + [file for path in subdirectories for file in _list_images_recursively(path)]


def group_rows_by_image(movie: Movie, table: pd.DataFrame) -> Iterator[tuple[int, int, pd.DataFrame]]:
    """Yield the position, the frame and the rows of each image that a table refers to.

    Parameters
    ----------
    movie
        Open movie.
    table
        Rows with a column `image` or `frame`, and `position` if the movie has several positions.
    """
    if "image" in table and movie.image_names:
        indices = match_image_names(table.image, list(movie.image_names), movie)
        positions, frames = np.take(movie.list_images(), indices, axis=0).T
    elif "frame" not in table and movie.frames > 1:
        raise DropscopeError(f"{movie} holds {movie.frames} images, so the table needs a column 'image' or 'frame'.")
    elif "position" not in table and movie.positions > 1:
        raise DropscopeError(f"{movie} holds {movie.positions} positions, so the table needs a column 'position'.")
    else:
        positions = _get_integer_column(table, "position")
        frames = _get_integer_column(table, "frame")
    for (position, frame), rows in table.groupby([positions, frames]):
        yield int(position), int(frame), rows


def match_image_names(requested_names: pd.Series, names: list[str], location: object) -> IntArray:
    """Find the index in `names` of each requested image.

    Parameters
    ----------
    requested_names
        File names, optionally with leading directories or without the extension.
    names
        Relative paths of the available images.
    location
        Directory or movie to name in an error message.

    Returns
    -------
    IntArray
        Indices, shape (len(requested_names),).
    """
    indices_by_alias: dict[str, list[int]] = {}
    for index, path in enumerate(map(Path, names)):
        for alias in {path.as_posix(), path.name, path.stem}:
            indices_by_alias.setdefault(alias, []).append(index)

    def find_index(name: str) -> int:
        parts = name.strip().replace("\\", "/").split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        matches = next((indices_by_alias[suffix] for suffix in suffixes if suffix in indices_by_alias), [])
        if len(matches) != 1:
            problem = "several such images" if matches else "no such image"
            raise DropscopeError(f"The table names the image '{name}', and {location} holds {problem}.")
        return matches[0]

    codes, unique = pd.factorize(requested_names, use_na_sentinel=False)
    return np.array([find_index(str(name)) for name in unique], int)[codes]


def _get_integer_column(table: pd.DataFrame, column: str) -> IntArray:
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(float) if column in table else np.zeros(len(table))
    if (values % 1 != 0).any():
        raise DropscopeError(f"The table's column '{column}' must hold an integer in every row.")
    return values.astype(int)
