"""Opening of a path as a `Source`, and selection of the files of a directory or a glob that make up its movie."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from dropscope.io.movie.filenames.grid import NATURAL_SORT
from dropscope.io.movie.filenames.patterns import compile_pattern, find_instrument_pattern, is_preview, remove_extension
from dropscope.io.movie.readers.registry import IMAGE_SUFFIXES, READERS, TIFF_SUFFIXES, open_file
from dropscope.io.movie.sequence import open_member, open_sequence
from dropscope.io.movie.source import Source

MAX_DIRECTORY_DEPTH = 4

_ZARR_METADATA_NAMES = ("zarr.json", ".zgroup", ".zarray")
_MICROSCOPE_SUFFIXES = [suffix for suffix, reader in READERS.items() if reader not in ("image", "video")]


@dataclass
class _Selection:
    """The files of a movie, the pattern that all of their names match, and the images that are left out."""

    files: list[Path]
    pattern: re.Pattern[str] | None
    skipped: list[Path]


def filter_image_files(paths: Iterable[Path], suffixes: Iterable[str] = TIFF_SUFFIXES + IMAGE_SUFFIXES) -> list[Path]:
    """Select the image files that are not hidden, in natural order.

    Parameters
    ----------
    paths
        Candidate paths.
    suffixes
        Accepted extensions, in lower case with the dot.
    """
    images = (path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))
    return natsorted(images, alg=NATURAL_SORT)


def open_path(path: Path, pattern: str | None = None, stills: bool = False) -> Source:
    """Open a Zarr store, a directory of images, a file or a glob.

    Parameters
    ----------
    path
        Absolute path or glob.
    pattern
        The roles of the parts of the file names, for `compile_pattern`. None infers them.
    stills
        Whether the images are unrelated, so that their names need not form a grid.
    """
    if pattern and (path.is_file() or _is_zarr(path)):
        raise ValueError("`pattern` applies only to a directory or a glob of images")
    if _is_zarr(path):
        from dropscope.io.movie.readers.zarr import open_zarr

        return open_zarr(path)
    if path.is_dir():
        root = path
        levels: Iterable[list[Path]] = _list_levels(path)
    elif path.exists():
        return open_file(path)
    else:
        # Existing parent directories are not treated as patterns, so that "plate [2]/*.tif" works.
        root = next(directory for directory in path.parents if directory.is_dir())
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        if not names:
            raise ValueError("there is no such file or directory")
        levels = [[root / name for name in names]]
    selection = _select_level(levels, root, pattern)
    source = open_sequence(selection.files, root, selection.pattern, stills, has_user_pattern=bool(pattern))
    if skipped := selection.skipped:
        source.notes.append(
            f"Images that are previews or are named unlike the rest are skipped: {len(skipped):,}, such as "
            f"{skipped[0].relative_to(root).as_posix()}."
        )
    return source


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_METADATA_NAMES)


def _list_levels(root: Path) -> Iterator[list[Path]]:
    """Yield the entries of a directory, then those of all its subdirectories, and so on."""
    directories = [root]
    for _ in range(MAX_DIRECTORY_DEPTH):
        paths = [path for directory in directories for path in directory.iterdir()]
        yield paths
        candidates = (
            path for path in paths if path.suffix.lower() not in READERS and not path.name.startswith((".", "__"))
        )
        directories = [path for path in candidates if path.is_dir() and not _is_zarr(path)]


def _select_level(levels: Iterable[list[Path]], root: Path, template: str | None) -> _Selection:
    """Select the highest level with images, or a lower one with more images that an instrument has named."""
    selections = (selection for paths in levels if (selection := _select_files(paths, root, template)).files)
    if (first := next(selections, None)) is None:
        raise ValueError(f"none of its images matches `pattern` {template}" if template else "it holds no images")
    is_single_still = len(first.files) == 1 and _is_still(first.files[0])
    # ImageXpress keeps projections above its z planes, and other instruments an overview above the images.
    if not template and (first.pattern or is_single_still):
        second = next(selections, None)
        if second and second.pattern and len(second.files) > len(first.files):
            return _Selection(second.files, second.pattern, first.files + first.skipped + second.skipped)
    return first


def _select_files(paths: list[Path], root: Path, template: str | None) -> _Selection:
    suffix = Path(template or "").suffix.lower()
    images = filter_image_files(paths, [suffix]) if suffix in READERS else _filter_by_format(paths)
    stems = {file: remove_extension(file.relative_to(root).as_posix()) for file in images}
    files = [file for file in images if not is_preview(stems[file])] or images
    pattern = compile_pattern(template) if template else find_instrument_pattern([stems[file] for file in files])
    if pattern:
        files = [file for file in files if pattern.search(stems[file])]
    selected = set(files)
    return _Selection(files, pattern, [file for file in images if file not in selected])


def _filter_by_format(paths: list[Path]) -> list[Path]:
    """Select the images. PNG and JPEG files are previews beside multidimensional files or TIFFs of the same name."""
    files = filter_image_files(paths, READERS)
    microscope_files = [file for file in files if file.suffix.lower() in _MICROSCOPE_SUFFIXES]
    if not any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        return microscope_files or files
    images = [file for file in files if file.suffix.lower() in TIFF_SUFFIXES + IMAGE_SUFFIXES]
    if microscope_files and not _is_still(microscope_files[0]):
        return microscope_files
    originals = {file.with_suffix("") for file in microscope_files}
    return [file for file in images if file.suffix.lower() in TIFF_SUFFIXES or file.with_suffix("") not in originals]


def _is_still(path: Path) -> bool:
    source = open_member(path)
    source.close()
    return source.positions * source.frames * source.planes * source.channels == 1
