import shutil
from pathlib import Path

import numpy as np
import onnxruntime

import dropscope
from dropscope.core.progress import show_progress


def test_failed_gpu_falls_back_to_processor(tmp_path, monkeypatch, capsys):
    create_session = onnxruntime.InferenceSession

    def fail_on_gpu(content, options, providers, **keywords):
        if "CUDAExecutionProvider" in providers:
            raise RuntimeError("CUDA driver version is insufficient")
        return create_session(content, options, providers, **keywords)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", fail_on_gpu)
    with show_progress():
        model = dropscope.load_model(shutil.copy(Path(__file__).parents[1] / "formats/1/viability.onnx", tmp_path))
    assert model(np.ones((2, 1, 55, 55))).shape == (2, 2)
    assert "driver version is insufficient" in capsys.readouterr().err
