"""Open a model file and run it with ONNX Runtime."""

import hashlib
import json
import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import announce
from dropscope.core.types import FloatArray, PixelArray
from dropscope.models.bundled import WEIGHTS_DIRECTORY
from dropscope.models.card import CARD_KEY, CHECKSUM_LENGTH, FORMAT, ModelCard, compute_checksum

logger = logging.getLogger(__name__)

MAX_BYTES = 2**31  # the size limit of one ONNX file
GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider")
# Input values per call. On a CPU, the activations of such a small batch stay in the cache.
CPU_BATCH_VALUES = 2**16
GPU_BATCH_VALUES = 2**22
LOG_FATAL_ONLY = 4


class Model:
    """A trained network and its card. Instances are thread-safe.

    Parameters
    ----------
    path
        An ONNX file written by training.
    """

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.path = path
        self.checksum = hashlib.sha256(content).hexdigest()
        self._session = _open_session(content, path)
        self.card = _read_card(self._session, content, path)
        self._input_name = self._session.get_inputs()[0].name
        self._output_names = [output.name for output in self._session.get_outputs()]
        is_on_gpu = self._session.get_providers()[0] in GPU_PROVIDERS
        self._batch_values = GPU_BATCH_VALUES if is_on_gpu else CPU_BATCH_VALUES

    def __call__(self, batch: PixelArray) -> FloatArray:
        """Compute the first output, for a batch of shape (crops, channels, height, width)."""
        return self.compute_outputs(batch)[self._output_names[0]]

    def compute_outputs(self, batch: PixelArray) -> dict[str, FloatArray]:
        """Compute every output, by name.

        Parameters
        ----------
        batch
            Shape (crops, channels, height, width).
        """
        batch_size = max(self._batch_values // int(np.prod(batch.shape[1:])), 1)
        if len(batch) == 0:
            values = [value[:0] for value in self._run_session(np.zeros((1, *batch.shape[1:])))]
        elif len(batch) <= batch_size:
            values = self._run_session(batch)
        else:
            chunks = (batch[start : start + batch_size] for start in range(0, len(batch), batch_size))
            parts = map_in_threads(self._run_session, chunks)
            values = [np.concatenate(part) for part in zip(*parts, strict=True)]
        return dict(zip(self._output_names, values, strict=True))

    def _run_session(self, batch: PixelArray) -> list[FloatArray]:
        return self._session.run(None, {self._input_name: np.ascontiguousarray(batch, np.float32)})


ModelSource = Model | PathLike | None


def load_model(source: ModelSource, task: str | None = None) -> Model:
    """Open a model file, or get it from the cache.

    Parameters
    ----------
    source
        A path or an open model. None selects the bundled model of `task`.
    task
        The task that the model must have been trained for. None accepts any.
    """
    if isinstance(source, Model):
        model = source
    else:
        path = WEIGHTS_DIRECTORY / f"{task}.onnx" if source is None else Path(source)
        if not path.is_file():
            raise DropscopeError(f"There is no model file {path}. 'dropscope train' makes one.")
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise DropscopeError(f"{path} is not a model: an ONNX file holds at most 2 GB.")
        model = _load_cached_model(path.absolute(), status.st_ino, status.st_mtime_ns, status.st_size)
    if task not in (None, model.card.task):
        raise DropscopeError(f"{model.path} is a model for the task '{model.card.task}'; this needs one for '{task}'.")
    return model


@lru_cache(maxsize=8)
def _load_cached_model(path: Path, *version: int) -> Model:
    """Open a model. `version` is part of the cache key, so that a replaced file is read again."""
    logger.debug("Loading the model %s", path)
    return Model(path)


def _open_session(content: bytes, path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # batches run in parallel instead, which scales better for small networks
    options.log_severity_level = LOG_FATAL_ONLY
    gpu_providers = [name for name in GPU_PROVIDERS if name in onnxruntime.get_available_providers()]
    if gpu_providers:
        try:
            providers = [*gpu_providers, "CPUExecutionProvider"]
            return onnxruntime.InferenceSession(content, options, providers, enable_fallback=False)
        except Exception as error:
            announce(f"The GPU could not run {path.name}, so the processor is used: {str(error).strip()}")
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise DropscopeError(f"{path} is damaged or is not an ONNX model: {str(error).strip()}") from error


def _read_card(session: onnxruntime.InferenceSession, content: bytes, path: Path) -> ModelCard:
    try:
        fields = json.loads(session.get_modelmeta().custom_metadata_map[CARD_KEY])
    except KeyError, ValueError:
        raise DropscopeError(f"{path} is an ONNX file with no dropscope card: 'dropscope train' writes one.") from None
    if content[-CHECKSUM_LENGTH:] != compute_checksum(content).encode():
        raise DropscopeError(f"{path} is damaged: it has changed since it was trained. Copy it again.")
    if fields["format"] > FORMAT:
        raise DropscopeError(f"{path} was written by a newer dropscope. Upgrade to use it.")
    return ModelCard(**fields)
