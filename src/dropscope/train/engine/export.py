"""Export of a torch network to ONNX, and import of its weights for fine-tuning."""

import copy
import logging
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import nn

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.types import PixelArray
from dropscope.models.card import CARD_KEY, CHECKSUM_KEY, CHECKSUM_LENGTH, ModelCard, compute_checksum
from dropscope.models.model import Model, load_model

OPSET = 18
VERIFICATION_BATCH_SIZE = 16
RELATIVE_TOLERANCE = 1e-2
ABSOLUTE_TOLERANCE = 2e-3  # scaled by the largest output, if that exceeds 1


def export_model(
    network: nn.Module,
    example: PixelArray | torch.Tensor,
    card: ModelCard,
    path: PathLike,
    overwrite: bool = False,
    outputs: Sequence[str] = ("output",),
    any_size: bool = False,
) -> Model:
    """Write an ONNX file, after checking that its outputs match torch's, and open it.

    Parameters
    ----------
    network
        The trained network, which is not modified.
    example
        Realistic inputs, shape (crops, channels, height, width).
    card
        Metadata to store in the file.
    path
        Path of the model file.
    overwrite
        Whether an existing file may be replaced.
    outputs
        Names of the network's outputs, in order.
    any_size
        Whether the network is fully convolutional, so that the model accepts other heights and widths.
    """
    network = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    batch = torch.as_tensor(example)[:VERIFICATION_BATCH_SIZE].detach().float().cpu()
    graph = _convert_to_onnx(network, batch, outputs)
    if any_size:
        _clear_image_size(graph.graph)
    onnx.helper.set_model_props(graph, {CARD_KEY: card.model_dump_json(), CHECKSUM_KEY: "0" * CHECKSUM_LENGTH})
    content = graph.SerializeToString()  # the metadata is written last
    with atomic_output(path, overwrite) as temporary:
        temporary.write_bytes(content[:-CHECKSUM_LENGTH] + compute_checksum(content).encode())
        _verify_outputs(Model(temporary), network, batch)
    return load_model(path)


def load_weights(network: nn.Module, model: Model) -> None:
    """Copy a model file's initializers into the parameters and buffers of the same names.

    Parameters
    ----------
    network
        The network to modify.
    model
        A model that was exported from the same architecture.
    """
    stored = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(model.path, "protobuf").graph.initializer
    }
    state = network.state_dict()
    for name, tensor in state.items():
        if not tensor.is_floating_point():  # batch normalisation's step counters
            continue
        if name not in stored or stored[name].shape != tensor.shape:
            raise DropscopeError(f"Cannot start from {model.path}: its network has another architecture ({name}).")
        tensor.copy_(torch.tensor(stored[name]))


def _convert_to_onnx(network: nn.Module, batch: torch.Tensor, outputs: Sequence[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (batch[[0, -1]].contiguous(),),
            input_names=["pixels"],
            output_names=list(outputs),
            dynamic_shapes=({0: torch.export.Dim("crops")},),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # keeps each weight under its own name; ONNX Runtime folds them as it loads
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter computes a zero bias for a convolution that has none, which keeps ONNX Runtime from fusing layers.
    stored = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and node.input[2] not in stored:
            del node.input[2]
    # The exporter's annotations hold stack traces, with the paths of this computer.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        part.ClearField("metadata_props")
    return model


def _clear_image_size(graph: onnx.GraphProto) -> None:
    graph.ClearField("value_info")
    for value in (*graph.input, *graph.output):
        for axis, dimension in zip(("height", "width"), value.type.tensor_type.shape.dim[2:], strict=True):
            dimension.dim_param = f"{value.name}_{axis}"


def _verify_outputs(model: Model, network: nn.Module, batch: torch.Tensor) -> None:
    with torch.no_grad():
        result = network(batch)
    expected_outputs = result if isinstance(result, tuple) else (result,)
    for (name, actual), expected in zip(model.compute_outputs(batch.numpy()).items(), expected_outputs, strict=True):
        tolerance = ABSOLUTE_TOLERANCE * max(1, float(expected.abs().max()))
        if not np.allclose(actual, expected.numpy(), rtol=RELATIVE_TOLERANCE, atol=tolerance):
            raise DropscopeError(
                f"The exported model's '{name}' differs from the trained network's, so it is not kept."
            )
