import numpy as np

from dropscope.link.adaptive.motion.density_flow import estimate_flow_from_density


def test_density_flow_recovers_radial_expansion():
    before = np.mgrid[:60, :40].reshape(2, -1).T + np.random.default_rng(0).uniform(-0.2, 0.2, (2400, 2))
    offset = before - [25, 20]
    displacement = 0.25 * offset * np.exp(-(offset**2).sum(axis=1, keepdims=True) / 50)
    forward, backward = estimate_flow_from_density(before, before + displacement)
    assert np.linalg.norm(forward.flow - displacement) < 0.35 * np.linalg.norm(displacement)
    assert np.linalg.norm(backward.flow + displacement) < 0.35 * np.linalg.norm(displacement)
