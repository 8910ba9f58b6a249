import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from dropscope.core.errors import DropscopeError
from dropscope.models.card import ModelCard
from dropscope.models.model import load_model
from dropscope.train.engine.augmentation import jitter_photometry, warp_affine
from dropscope.train.engine.export import export_model, load_weights
from dropscope.train.engine.layers import Standardise, build_conv_stack, create_disc_mask
from dropscope.train.engine.loop import TrainingSettings, fit_network, initialise_torch, predict_in_batches
from dropscope.train.engine.splits import assign_folds

CROPS = np.random.default_rng(0).normal(100, 10, (600, 1, 12, 12)).astype(np.float32)


def build_network(width=4):
    return nn.Sequential(
        Standardise(create_disc_mask(12)), build_conv_stack(1, [width], [2]), nn.Flatten(), nn.Linear(36 * width, 2)
    )


def train_network(checkpoint=None, stop_after=None, validation=None, target=1.0, **settings):
    training = TrainingSettings(**{"steps": 12, "rounds": 4, "device": "cpu"} | settings)
    initialise_torch(training)
    network, calls = build_network(), []

    def batch_loss(rng):
        calls.append(1)
        if len(calls) == stop_after:
            raise KeyboardInterrupt
        batch = jitter_photometry(warp_affine(torch.tensor(CROPS[rng.integers(600, size=8)])))
        return (network(batch) - target).square().mean()

    history = fit_network(network, batch_loss, validation, training, checkpoint)
    return network, history, len(calls)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    network = train_network()[0]
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    export_model(network, CROPS, ModelCard(task="depth", input={"size": 12}), path)
    return network, path


def test_exported_model_matches_network_for_any_batch_size(exported):
    network, path = exported
    model = load_model(path, "depth")
    assert model.card.input == {"size": 12}
    for count in (0, 1, 600):
        np.testing.assert_allclose(model(CROPS[:count]), predict_in_batches(network, CROPS)[:count], atol=1e-4)


def test_exported_model_is_valid_onnx_without_paths(exported):
    onnx.checker.check_model(exported[1])
    assert b".py" not in exported[1].read_bytes()


def test_load_weights_restores_network(exported):
    network, path = exported
    fresh = build_network()
    load_weights(fresh, load_model(path))
    assert torch.equal(predict_in_batches(fresh, CROPS), predict_in_batches(network, CROPS))
    with pytest.raises(DropscopeError, match="another architecture"):
        load_weights(build_network(width=5), load_model(path))


def test_load_model_rejects_invalid_files(exported, tmp_path):
    content = exported[1].read_bytes()
    weight = content.index(exported[0][3].weight.detach().numpy().tobytes())
    foreign = onnx.load(exported[1])
    foreign.ClearField("metadata_props")
    for name, changed, message in [
        ("empty", b"", "damaged or is not"),
        ("cut", content[:900], "damaged or is not"),
        ("flipped", content[:weight] + bytes([content[weight] ^ 1]) + content[weight + 1 :], "has changed"),
        ("foreign", foreign.SerializeToString(), "no dropscope card"),
    ]:
        (tmp_path / name).write_bytes(changed)
        with pytest.raises(DropscopeError, match=f"{name}.*{message}"):
            load_model(tmp_path / name)
    with pytest.raises(DropscopeError, match="needs one for 'counter'"):
        load_model(exported[1], "counter")
    with pytest.raises(DropscopeError, match="no model file"):
        load_model(tmp_path / "absent.onnx")


def test_resumed_training_gives_identical_weights(tmp_path):
    checkpoint = tmp_path / "job.npz"
    uninterrupted, _, calls = train_network()
    with pytest.raises(KeyboardInterrupt):
        train_network(checkpoint, stop_after=9)
    resumed, history, later_calls = train_network(checkpoint)
    assert later_calls == calls - 6
    assert history.step.tolist() == [3, 6, 9, 12]
    assert torch.equal(predict_in_batches(resumed, CROPS), predict_in_batches(uninterrupted, CROPS))
    assert not checkpoint.exists()


def test_checkpoint_with_other_fingerprint_is_ignored(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "job.npz", stop_after=9, target=2.0)
    assert torch.equal(
        predict_in_batches(train_network(tmp_path / "job.npz")[0], CROPS), predict_in_batches(train_network()[0], CROPS)
    )


def test_early_stopping():
    losses = iter([9, 3, 2, 4, 5, 1, 1])
    history = train_network(validation=lambda: next(losses), rounds=6, patience=2)[1]
    assert history.validation_loss.tolist() == [3, 2, 4, 5]


@pytest.mark.parametrize("seed", range(5))
def test_assign_folds_keeps_groups_and_stratifies_rare_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=900)
    labels = (groups < 5) & (rng.random(900) < 0.5)
    fold = assign_folds(groups, 5, labels, seed)
    assert all(len(set(fold[groups == group])) == 1 for group in range(30))
    assert set(fold[labels]) == set(range(5))


def test_missing_extra_is_named():
    code = "import sys; sys.modules['onnxscript'] = None; import dropscope.train.engine.loop"
    assert (
        "needs the 'train' extra" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()
    )
