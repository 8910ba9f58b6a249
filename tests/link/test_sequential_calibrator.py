from dropscope.link.calibration import CALIBRATOR_INPUT
from dropscope.link.sequential.calibration import FEATURE_NAMES, WEIGHTS
from dropscope.models.array_model import load_array_model


def test_bundled_sequential_calibrator_matches_feature_names():
    model = load_array_model(WEIGHTS)
    assert model.card.inputs == {CALIBRATOR_INPUT: FEATURE_NAMES}
    assert len(model.weights["hidden_layer"]) == len(FEATURE_NAMES) + 1
