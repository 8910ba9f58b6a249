"""The image's verdict on a link that jumps through still neighbours."""

import cv2
import numpy as np
import pandas as pd
import pytest

from dropscope.droplets.presence import remove_refuted_links
from dropscope.droplets.store.run_directory import read_run
from dropscope.io.movie.movie import Movie
from dropscope.link.settings import LinkSettings
from dropscope.link.table import link_rows

SOURCE_SITE, TARGET_SITE = 14, 34


def draw_rings(xy, rng):
    image = np.full((260, 260), 170, np.uint8)
    for x, y in xy:
        cv2.circle(image, (int(x), int(y)), 12, 60, 2, cv2.LINE_AA)
    return image + rng.normal(0, 3, image.shape)


def build_scene(run, is_missed):
    """Link one site of a still array to another. Their other rows are missed, or else the sites are empty."""
    rng = np.random.default_rng(0)
    sites = np.indices((7, 7)).reshape(2, -1).T * 32 + rng.integers(28, 34, (49, 2))
    detected = [np.delete(sites, index, axis=0) for index in (TARGET_SITE, SOURCE_SITE)]
    pixels = np.stack([draw_rings(sites if is_missed else xy, rng) for xy in detected])
    measured = pd.DataFrame(np.concatenate(detected), columns=["x", "y"], dtype=float)
    measured = measured.assign(position=0, frame=np.repeat([0, 1], 48), radius=12.0)
    jump = (SOURCE_SITE, 48 + TARGET_SITE - 1)
    movie = Movie.from_array(pixels[:, None].astype(np.float32), "TCYX", channels=[run.manifest.roles.brightfield])
    return measured, link_rows(measured, LinkSettings(), pinned=[jump]), jump, movie


def test_jump_between_undetected_droplets_is_cut(reference):
    measured, links, (source, target), movie = build_scene(reference, is_missed=True)
    result, _ = remove_refuted_links(measured, links, [], reference, movie)
    assert result.columns.track[source] != result.columns.track[target]
    assert np.isnan(result.columns.link_probability[target])
    assert result.columns.link_probability.count() == result.candidates.chosen.sum() == 47
    assert result.columns.track.nunique() == 49


@pytest.mark.parametrize(("is_missed", "is_pinned"), [(False, False), (True, True)])
def test_real_or_confirmed_jump_is_kept(reference, is_missed, is_pinned):
    measured, links, jump, movie = build_scene(reference, is_missed)
    result, _ = remove_refuted_links(measured, links, [jump] * is_pinned, reference, movie)
    pd.testing.assert_frame_equal(result.columns, links.columns)


def test_stored_verdict_applies_without_movie(reference, run_directory):
    measured, links, _, movie = build_scene(reference, is_missed=True)
    expected, tables = remove_refuted_links(measured, links, [], reference, movie)
    tables["refuted_links"].to_parquet(run_directory / "tables" / "refuted_links.parquet")
    result, _ = remove_refuted_links(measured, links, [], read_run(run_directory), None)
    pd.testing.assert_frame_equal(result.columns, expected.columns)
