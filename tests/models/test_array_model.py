import hashlib

import numpy as np

from dropscope.models.array_model import ArrayModelCard, load_array_model, save_array_model


def test_array_model_round_trip_reads_latest_file(tmp_path):
    path = tmp_path / "model.npz"
    card = ArrayModelCard(description="A test model.", inputs={"features": ("radius", "speed")})
    for value in 1, 2:
        save_array_model(path, card, {"layer": np.full((2, 3), value, np.float32)})
        model = load_array_model(path)
        assert model.card == card
        assert list(model.weights) == ["layer"]
        np.testing.assert_array_equal(model.weights["layer"], np.full((2, 3), value, np.float32), strict=True)
        assert model.checksum == hashlib.sha256(path.read_bytes()).hexdigest()
