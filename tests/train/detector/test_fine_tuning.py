import cv2
import numpy as np

from dropscope.detect.droplets.circles import find_circles
from dropscope.train.detector.trainer import train_detector


def test_train_detector_writes_model_for_images_of_any_size(tmp_path):
    image, labels = np.full((260, 200), 180, np.uint8), np.zeros((260, 200), np.uint16)
    for index in range(48):
        centre = (22 + index % 6 * 31, 20 + index // 6 * 31)
        cv2.circle(image, centre, 12, 70, 2)
        cv2.circle(labels, centre, 12, index + 1, -1)
    trained = train_detector(image, tmp_path / "detector.onnx", masks=labels, steps=4, batch=2, rounds=2, device="cpu")
    assert trained.model.card.scores["held_out"] == 12
    assert trained.model.card.scores["f1"] > 0.9
    assert [warning.code for warning in trained.warnings] == ["few_held_out"]
    assert trained.report.is_file()
    assert len(find_circles(image[:130], detector=trained.model.path)) == 24
