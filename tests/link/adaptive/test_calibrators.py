import pytest

from dropscope.link.adaptive.calibration import CALIBRATION_FEATURE_NAMES, get_calibrator_path
from dropscope.models.array_model import load_array_model
from recipes.linker.architecture import CALIBRATOR_CARD


@pytest.mark.parametrize("has_informative_appearance", [False, True])
def test_bundled_calibrator_matches_feature_names(has_informative_appearance):
    model = load_array_model(get_calibrator_path(has_informative_appearance))
    assert model.card == CALIBRATOR_CARD
    assert len(model.weights["hidden_layer"]) == len(CALIBRATION_FEATURE_NAMES) + 1
