"""Export of corrected cell counts as training labels."""

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.store.corrections import resolve_corrections
from dropscope.droplets.store.run_directory import read_run
from dropscope.imaging.outlines import has_outline
from dropscope.io.tables.files import write_table


def training_labels(run: PathLike, output: PathLike | None = None, *, overwrite: bool = False) -> pd.DataFrame:
    """Collect the cell counts set in the review app, as labels for training a counter on the run's movie.

    Droplets at the image border are excluded, since their cells may lie outside the image.

    Parameters
    ----------
    run
        The run directory.
    output
        Table file to write, if any.
    overwrite
        Whether to replace an existing `output`.

    Returns
    -------
    pandas.DataFrame
        One row per labelled droplet, with the columns position, frame, x, y, radius and cells, and outline if any
        of them has one.
    """
    droplets = read_run(run).droplets
    cell_counts = resolve_corrections(run, droplets).cells
    is_labelled = droplets.index.isin(cell_counts) & ~droplets.at_border
    if not is_labelled.any():
        raise DropscopeError(f"{run} has no corrected cell counts away from the border. Set them in 'dropscope view'.")
    labels = droplets.loc[is_labelled, ["position", "frame", "x", "y", "radius"]].assign(cells=pd.Series(cell_counts))
    if has_outline(droplets[is_labelled]).any():
        labels["outline"] = droplets.outline
    if output is not None:
        write_table(labels, output, overwrite)
    return labels.reset_index(drop=True)
