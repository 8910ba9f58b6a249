import numpy as np
import pytest
from scipy.spatial import KDTree

from dropscope.simulate.droplets.motion import Chamber, simulate_motion

SMALL_CHAMBER = {"width": 700, "height": 500, "radius": 10, "frames": 3}


def compute_displacements_diameters(truth):
    pairs = truth.merge(truth.assign(frame=truth.frame + 1), on=["frame", "truth"], suffixes=("", "_before"))
    return (pairs[["x", "y"]].to_numpy() - pairs[["x_before", "y_before"]].to_numpy()) / (2 * SMALL_CHAMBER["radius"])


@pytest.mark.parametrize("seed", range(6))
def test_simulate_motion_reaches_packing_without_overlap(seed):
    rng = np.random.default_rng(seed)
    packing = rng.uniform(0.6, 0.8)
    chamber = Chamber(
        **SMALL_CHAMBER, motion=rng.uniform(0, 6), packing=packing, giants=seed % 3, fusion=0.002, seed=seed
    )
    truth = simulate_motion(chamber)
    assert not truth.duplicated(["frame", "truth"]).any()
    for _, frame in truth.groupby("frame"):
        xy, radius = frame[["x", "y"]].to_numpy(), frame.radius.to_numpy()
        i, j = KDTree(xy).query_pairs(2 * radius.max(), output_type="ndarray").T
        assert (radius[i] + radius[j] - np.linalg.norm(xy[i] - xy[j], axis=1)).max() < 1.5
        in_view = frame[frame.x.between(0, 700) & frame.y.between(0, 500)]
        assert (np.pi * in_view.radius**2).sum() / (700 * 500) == pytest.approx(packing, abs=0.08)


@pytest.mark.parametrize("motion", [0.5, 3, 10])
def test_mean_displacement_matches_motion_setting(motion):
    displacements = compute_displacements_diameters(
        simulate_motion(Chamber(**SMALL_CHAMBER, motion=motion, still_share=0, drift=0))
    )
    assert np.linalg.norm(displacements, axis=1).mean() == pytest.approx(motion, rel=0.45)


def test_stage_jump_is_rigid_translation():
    truth = simulate_motion(Chamber(**SMALL_CHAMBER | {"frames": 2}, motion=0, stage_jumps=6, fusion=0))
    displacements = compute_displacements_diameters(truth)
    assert np.linalg.norm(displacements.mean(axis=0)) > 1
    assert displacements.std(axis=0).max() < 0.01


def test_fusion_ends_parent_tracks_and_conserves_volume():
    truth = simulate_motion(Chamber(**SMALL_CHAMBER, fusion=0.01, motion=0.2))
    parent_pairs = [parents for _, parents in truth.groupby("fused_into") if len(parents) == 2]
    assert len(parent_pairs) > 3
    for parents in parent_pairs:
        child = truth[truth.truth == parents.fused_into.iloc[0]]
        assert truth[truth.truth.isin(parents.truth)].frame.max() == child.frame.min() - 1
        assert child.radius.iloc[0] ** 3 == pytest.approx((parents.radius**3).sum(), rel=0.02)


def test_simulate_motion_is_deterministic_per_seed():
    first, repeated, other = (simulate_motion(Chamber(**SMALL_CHAMBER, seed=seed)) for seed in (1, 1, 2))
    assert first.equals(repeated)
    assert not first.equals(other)
