"""Labelled crops, and how they are split for validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.types import IntArray, PixelArray
from dropscope.io.movie.stills import get_relative_names, list_crop_files, match_image_names
from dropscope.io.tables.files import TableSource, describe_table

MIN_CLASS_EXAMPLES = 5
MAX_CLASSES = 100
MAX_EXAMPLES = 60_000
MAX_GROUP_FRACTION = 0.9  # of a class's examples
# The units that can be held out whole, from the coarsest to the finest.
GROUPINGS = ("data_set", "experiment", "plate", "position", "track", "image", "frame")


@dataclass
class Dataset:
    """Labelled crops."""

    crops: PixelArray
    """Shape (crops, channels, height, width)."""
    table: pd.DataFrame
    """For each crop its `label`, its `name` for the report, and any of `GROUPINGS`."""
    classes: tuple[str, ...]

    @property
    def labels(self) -> IntArray:
        """Each crop's index into `classes`."""
        return pd.Index(self.classes).get_indexer(self.table.label)

    @property
    def class_counts(self) -> IntArray:
        """Number of crops of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    def validate(self, is_pretrained: bool) -> None:
        """Raise `DropscopeError` if no classifier can be trained on these examples.

        Parameters
        ----------
        is_pretrained
            Whether the initial model already has these classes. Then only two need enough examples.
        """
        summary = ", ".join(f"{count} '{name}'" for name, count in zip(self.classes, self.class_counts, strict=True))
        if len(self.classes) > MAX_CLASSES:
            raise DropscopeError(f"The labels name {len(self.classes)} classes; at most {MAX_CLASSES} are supported.")
        if np.count_nonzero(self.class_counts) < 2:
            raise DropscopeError(f"Training needs examples of two classes or more, and there are {summary or 'none'}.")
        if (self.class_counts >= MIN_CLASS_EXAMPLES).sum() < (2 if is_pretrained else len(self.classes)):
            raise DropscopeError(
                f"Too few examples: {summary}. A class needs at least {MIN_CLASS_EXAMPLES}, and preferably 100."
            )
        if not (is_finite := np.isfinite(self.crops).all(axis=(1, 2, 3))).all():
            raise DropscopeError(f"{self.table.name.iloc[is_finite.argmin()]} has pixels that are NaN or infinite.")

    def select_grouping(self) -> tuple[str, IntArray]:
        """Select the coarsest grouping that leaves every class training examples; failing that, distinct crops.

        Returns
        -------
        name : str
            One of `GROUPINGS`, or "crop".
        groups : IntArray
            Group index of each crop.
        """
        is_common = self.class_counts[self.labels] >= MIN_CLASS_EXAMPLES
        digests = [hashlib.sha1(crop.tobytes()).hexdigest() for crop in self.crops]
        for name, column in [*self.table.filter(GROUPINGS).items(), ("crop", pd.Series(digests))]:
            group = pd.factorize(column, use_na_sentinel=False)[0]
            max_fraction = (
                pd.Series(group[is_common]).groupby(self.labels[is_common]).value_counts(normalize=True).max()
            )
            if max_fraction <= MAX_GROUP_FRACTION:
                return str(name), group
        raise DropscopeError(
            "The examples of one class are nearly all copies of one image, so they cannot be validated."
        )


def subsample_examples(table: pd.DataFrame) -> pd.DataFrame:
    """Draw a random subset of at most `MAX_EXAMPLES` rows, so that their crops fit in memory.

    Parameters
    ----------
    table
        One row for each example.
    """
    return table if len(table) <= MAX_EXAMPLES else table.sample(MAX_EXAMPLES, random_state=0).sort_index()


def list_class_directories(directory: PathLike) -> pd.DataFrame:
    """List the `file`, `name`, `label` and `experiment` of each image in a tree of class directories.

    Parameters
    ----------
    directory
        Holds images in CLASS/ or in CLASS/EXPERIMENT/.
    """
    files = list_crop_files(directory)
    names = get_relative_names(files, directory)
    # Images beside the class directories, such as an overview, have no label.
    rows = [
        (file, name, parts[0], parts[1] if len(parts) > 2 else "")
        for file, name in zip(files, names, strict=True)
        if len(parts := name.split("/")) > 1
    ]
    if not rows:
        raise DropscopeError(
            f"{directory} has no labels. Sort its images into one directory for each class, or give `labels`."
        )
    return pd.DataFrame(rows, columns=["file", "name", "label", "experiment"])


def match_labelled_files(directory: PathLike, labels: pd.DataFrame) -> pd.DataFrame:
    """Replace the column `image` of a table of labels by `file` and `name`.

    Parameters
    ----------
    directory
        Holds the crops.
    labels
        One row for each crop.
    """
    if "image" not in labels:
        raise DropscopeError("The table of labels needs a column 'image', with each crop's file name.")
    files = list_crop_files(directory)
    names = get_relative_names(files, directory)
    indices = match_image_names(labels.image, names, directory)
    return labels.drop(columns="image").assign(file=[files[i] for i in indices], name=[names[i] for i in indices])


def select_labelled_rows(table: pd.DataFrame, columns: Sequence[str], source: TableSource) -> pd.DataFrame:
    """Select the rows that have a label, and store it as text in the column `label`.

    Parameters
    ----------
    table
        A table of labels.
    columns
        Accepted names of the label column, in order of preference.
    source
        Origin of the table, for error messages.
    """
    column = next((name for name in columns if name in table), None)
    if column is None:
        raise DropscopeError(
            f"{describe_table(source)} needs a column of labels, named {' or '.join(map(repr, columns))}."
        )
    text = table[column].astype("string").str.strip().str.removesuffix(".0").fillna("")
    return table.assign(label=text)[text != ""]
