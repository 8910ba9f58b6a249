import numpy as np
import pandas as pd
import pytest

from dropscope.link.adaptive.decoys import calibrate_with_decoys
from dropscope.link.objects import LinkConstraints, Links, iterate_positions

OBJECT_COUNT = 2000


@pytest.mark.parametrize("false_link_rate", [0, 0.3])
def test_decoys_reveal_error_rate_of_overconfident_linker(false_link_rate):
    rng = np.random.default_rng(0)
    frame, identity = np.divmod(np.arange(2 * OBJECT_COUNT), OBJECT_COUNT)
    table = pd.DataFrame({"frame": frame, "x": identity, "y": 0, "feature_0": 1.0})
    ((_, objects),) = iterate_positions(table[rng.random(len(table)) > 0.2])

    def link_objects(objects, constraints, _):
        """Link equal x, and give a fraction of the unmatched sources an unmatched target, all at 0.999."""
        sources = np.flatnonzero(constraints.source_allowed & (objects.frame_numbers == 0))
        targets = np.flatnonzero(constraints.target_allowed & (objects.frame_numbers == 1))
        _, source, target = np.intersect1d(objects.xy[sources, 0], objects.xy[targets, 0], return_indices=True)
        false_count = int(false_link_rate * (len(sources) - len(source)))
        source = np.append(sources[source], np.delete(sources, source)[:false_count])
        target = np.append(targets[target], np.delete(targets, target)[:false_count])
        return Links(source, target, np.full(len(source), 0.999))

    all_allowed = np.ones(len(objects.xy), bool)
    constraints = LinkConstraints(all_allowed, all_allowed, np.zeros((0, 2), int))
    links = calibrate_with_decoys(objects, constraints, link_objects(objects, constraints, None), link_objects)
    error_rate = np.mean(objects.xy[links.source, 0] != objects.xy[links.target, 0])
    assert 1 - links.probability.mean() == pytest.approx(error_rate, rel=0.4, abs=0.002)
