import cv2
import numpy as np
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.movie import Movie


def render_channel(kind, seed):
    rng = np.random.default_rng(seed)
    image = np.full((200, 260), 2000 if kind == "rims" else 100, np.float32)
    for x in range(20, 260, 36):
        for y in range(20, 200, 36):
            if kind == "rims":
                cv2.circle(image, (x, y), 16, 700, 2)
            elif kind == "glow":
                cv2.circle(image, (x, y), 16, rng.uniform(3000, 9000), -1)
            elif kind == "few_glow" and rng.random() < 0.2:
                cv2.circle(image, (x, y), 16, 100 + 100 * 30 ** rng.random(), -1)
            elif kind == "cells" and rng.random() < 0.3:
                cv2.circle(image, (x + 3, y), 2, rng.uniform(1000, 3000), -1)
            elif kind == "lines" and rng.random() < 0.3:
                cv2.line(image, (x, y - 12), (x, y + 12), rng.uniform(1000, 3000), 2)
    return rng.poisson(cv2.GaussianBlur(image, (0, 0), 1.2)).astype(np.uint16)


def make_movie(kinds, names=()):
    return Movie.from_array(np.array([render_channel(kind, n) for n, kind in enumerate(kinds)]), "CYX", channels=names)


@pytest.mark.parametrize(
    ("brightfield", "stain"),
    [
        ("BF", "DAPI"),
        ("bright_field", "hoechst33342"),
        ("4-BF", "CellTrace Violet"),
        ("TL Brightfield", "H3342"),
        ("10x Ph1", "Nuclei"),
        ("T-PMT-T1", "DRAQ5"),
        ("Trans", "cells"),
    ],
)
def test_find_channels_matches_common_names(brightfield, stain):
    movie = make_movie(["blank"] * 5, ["BFP", "5-FAM/pH 9.0", stain, "Media indicator", brightfield])
    assert find_channels(movie) == (brightfield, stain)


@pytest.mark.parametrize(
    ("kinds", "roles"),
    [
        (["glow", "cells", "lines", "rims", "blank"], ("channel_3", "channel_1")),
        (["lines", "rims", "glow"], ("channel_1", None)),
        (["cells", "glow"], ("channel_1", "channel_0")),
        (["cells"], ("channel_0", None)),
    ],
)
def test_find_channels_classifies_unnamed_channels_by_texture(kinds, roles):
    assert find_channels(make_movie(kinds)) == roles


def test_find_channels_keeps_explicit_roles():
    movie = make_movie(["rims", "cells", "cells"], ["BF", "DAPI", "FITC"])
    assert find_channels(movie, "1", "fitc") == ("DAPI", "FITC")
    assert find_channels(movie, stain="None") == ("BF", None)
    assert find_channels(movie, exclude=["dapi", 2]) == ("BF", None)


@pytest.mark.parametrize(
    ("kinds", "names", "option"),
    [
        (["rims", "rims", "cells"], (), "`brightfield`"),
        (["rims", "rims"], ("BF 1", "BF 2"), "`brightfield`"),
        (["cells", "cells", "rims"], (), "`stain`"),
    ],
)
def test_find_channels_lists_ambiguous_candidates(kinds, names, option):
    movie = make_movie(kinds, names)
    with pytest.raises(DropscopeError, match=f"'{movie.channels[0]}' or '{movie.channels[1]}'.*{option}"):
        find_channels(movie)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("kind", "expected"), [("few_glow", None), ("cells", "GFP")])
def test_dye_that_fills_droplets_is_not_a_stain(kind, expected, seed):
    planes = np.array([render_channel("rims", seed), render_channel(kind, seed)])
    assert find_channels(Movie.from_array(planes, "CYX", channels=["BF", "GFP"])).stain == expected
