import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from recipes.linker.scenes.contacts import STEPS_PER_BLOCK, ContactModel, Intruder, integrate_block
from recipes.linker.scenes.granular import simulate_bed

ELASTIC_CONTACTS = ContactModel(
    stiffness=0.3, stiction=0.0, film_repulsion=0.0, film_viscosity=0.0, magnetic_coupling=0j
)


def simulate_chain(count, force=0.0, intruder=None):
    """Return the steady velocities of a chain of discs with friction 0.001, whose first disc is pushed."""
    positions = np.arange(count) + 10 + 10j
    velocity = np.zeros(count, complex)
    radius = np.full(count, 0.5)
    pairs = np.column_stack([np.arange(count - 1), np.arange(1, count)])
    forces = np.eye(count, dtype=complex)[0] * force
    friction = np.full(count, 0.001)
    intruder = intruder or Intruder()
    for _ in range(60):
        positions += integrate_block(
            positions, velocity, radius, pairs, 50.0, forces, friction, intruder, ELASTIC_CONTACTS
        )
        intruder = intruder._replace(centre=intruder.centre + STEPS_PER_BLOCK * intruder.velocity)
    return velocity


@pytest.mark.parametrize("count", [1, 2, 5, 8])
def test_chain_velocity_equals_net_force_per_disc(count):
    np.testing.assert_allclose(simulate_chain(count, force=0.007), max(0.007 / count - 0.001, 0), atol=2e-5)


def test_chain_velocity_equals_intruder_velocity():
    np.testing.assert_allclose(simulate_chain(6, intruder=Intruder(7 + 10j, 0.01 + 0j, 2.0)), 0.01, atol=2e-5)


@pytest.mark.parametrize("seed", range(6))
def test_simulate_bed_is_deterministic_and_moves_without_overlap(seed):
    table = simulate_bed(np.random.default_rng(seed), 400, 2)
    pd.testing.assert_frame_equal(table, simulate_bed(np.random.default_rng(seed), 400, 2))
    before, after = (frame.set_index("truth")[["x", "y"]] for _, frame in table.groupby("frame"))
    assert np.quantile(KDTree(after).query(after, [2])[0], 0.1) > 0.85
    assert (after - before).abs().max().max() > 0.2
