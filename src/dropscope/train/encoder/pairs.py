"""Self-supervised mining of positive pairs, from stationary droplets and from a run's confident links."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray
from dropscope.droplets.appearance import make_crop_function
from dropscope.droplets.store.run_directory import Run
from dropscope.models.card import CropGeometry
from dropscope.tracks.validity import is_valid_droplet
from dropscope.train.encoder.contrastive import BLOCK_SIZE, compress_crops

MIN_LINK_PROBABILITY = 0.98
MAX_STATIONARY_RADII = 0.25
NEIGHBOUR_COUNT = 6


def mine_pairs(droplets: pd.DataFrame, occupied_only: bool = False) -> pd.DataFrame:
    """Find the pairs of rows that show one droplet in successive frames.

    Parameters
    ----------
    droplets
        A run's table of droplets.
    occupied_only
        Whether to use only droplets that contain cells.

    Returns
    -------
    pd.DataFrame
        The row indices `earlier` and `later`; `droplet`, which all pairs of one droplet share; and `position`, `frame`,
        `x`, `y`, `later_x` and `later_y`.
    """
    confident = _find_confident_links(droplets)
    stationary = _find_stationary_pairs(droplets)
    # A lattice that slips by one spacing appears stationary, so a confident link takes precedence.
    undisputed = stationary[~stationary.earlier.isin(confident.earlier) & ~stationary.later.isin(confident.later)]
    pairs = pd.concat([confident, undisputed], ignore_index=True)
    is_usable = is_valid_droplet(droplets)
    if occupied_only:
        is_usable &= (droplets.cells.fillna(0) > 0).to_numpy(bool)
    pairs = pairs[is_usable[pairs[["earlier", "later"]]].all(axis=1)]
    graph = coo_array((np.ones(len(pairs)), (pairs.earlier, pairs.later)), shape=(len(droplets),) * 2)
    _, component = connected_components(graph)
    start = droplets.iloc[pairs.earlier]
    end = droplets.iloc[pairs.later]
    return pairs.assign(
        droplet=component[pairs.earlier],
        **{name: start[name].to_numpy() for name in ("position", "frame", "x", "y")},
        **{f"later_{name}": end[name].to_numpy() for name in ("x", "y")},
    )


def sort_by_similarity(pairs: pd.DataFrame, features: FloatArray) -> pd.DataFrame:
    """Order pairs by the leaves of a k-d tree, so that adjacent pairs are hard negatives of each other.

    Parameters
    ----------
    pairs
        Result of `mine_pairs`.
    features
        Embedding of each droplet of the run, shape (droplets, dimensions).
    """
    return pairs.iloc[KDTree(features[pairs.earlier], leafsize=BLOCK_SIZE).indices]


def crop_pairs(pairs: pd.DataFrame, run: Run, geometry: CropGeometry) -> FloatArray:
    """Extract crops of shape (pairs, 2 frames, 2 channels, size, size), reading each frame once.

    Parameters
    ----------
    pairs
        Result of `mine_pairs`.
    run
        The run that they come from.
    geometry
        The encoder's `size` and `radii`.
    """
    rows = pairs[["earlier", "later"]].to_numpy().ravel()
    roles = run.manifest.roles
    crops = np.empty((len(rows), 2, geometry["size"], geometry["size"]), np.float16)
    frames = run.droplets.groupby(["position", "frame"]).indices
    output_indices = run.droplets.iloc[rows].groupby(["position", "frame"]).indices

    def crop_frame(key: tuple[int, int]) -> None:
        position, frame = key
        brightfield = movie.read(frame, roles.brightfield, position=position)
        has_stain = roles.stain and movie.has_every_frame(roles.stain, position)
        stain = movie.read(frame, roles.stain, position=position) if roles.stain and has_stain else None
        indices_in_frame = np.searchsorted(frames[key], rows[output_indices[key]])
        circles = run.droplets.iloc[frames[key]]
        crop_circles = make_crop_function(brightfield, stain, circles, geometry["size"], geometry["radii"])
        crops[output_indices[key]] = compress_crops(crop_circles(indices_in_frame))

    with run.open_movie() as movie:
        list(
            track_progress(
                map_in_threads(crop_frame, output_indices, max_workers=2), "Cropping droplets", len(output_indices)
            )
        )
    return crops.reshape(len(pairs), 2, *crops.shape[1:])


def _find_confident_links(droplets: pd.DataFrame) -> pd.DataFrame:
    rows = droplets.reset_index(drop=True).reset_index(names="later")
    previous = rows.groupby("track")[["later", "frame"]].shift()
    confident = (rows.link_probability >= MIN_LINK_PROBABILITY) & (rows.frame == previous.frame + 1)
    return pd.DataFrame({"earlier": previous.later[confident].astype(int), "later": rows.later[confident]})


def _find_stationary_pairs(droplets: pd.DataFrame) -> pd.DataFrame:
    """Require stationary neighbours too, since a moving droplet often lands on another's coordinates."""
    xy = droplets[["x", "y"]].to_numpy()
    radius = droplets.radius.to_numpy()
    frames = droplets.groupby(["position", "frame"]).indices
    pairs = [np.empty((0, 2), int)]
    for (position, frame), earlier in frames.items():
        later = frames.get((position, frame + 1))
        if later is not None and len(earlier) > NEIGHBOUR_COUNT:
            distance, nearest = KDTree(xy[later]).query(xy[earlier])
            _, neighbourhood = KDTree(xy[earlier]).query(xy[earlier], 1 + NEIGHBOUR_COUNT)
            is_stationary = (distance < MAX_STATIONARY_RADII * radius[earlier])[neighbourhood].all(axis=1)
            pairs.append(np.column_stack([earlier, later[nearest]])[is_stationary])
    return pd.DataFrame(np.concatenate(pairs), columns=["earlier", "later"])
