"""Training of the detector, the encoder, the counter, the viability classifier and the depth model.

Only this package imports torch. Each task has one function,
`train_<task>(data, output, settings=None, *, ..., overwrite=False)`, which returns a `TrainedModel`.

The attribute and buffer names of every `nn.Module` here are the names of the ONNX initializers in users' model files,
and fine-tuning matches them by name. They cannot be renamed, nor can the layers of an `nn.Sequential` be reordered.

Interface: `counter.trainer`, `depth.trainer`, `detector.trainer`,
`encoder.trainer`, `viability.trainer`, `engine.result`.
"""

from dropscope.core.errors import require_extra

# Importing any module of this package passes through here, so a missing extra is named before any work starts.
with require_extra("train", "Training"):
    import onnxscript  # noqa: F401
    import torch  # noqa: F401
