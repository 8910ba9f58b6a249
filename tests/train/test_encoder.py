import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from dropscope.core.errors import DropscopeError
from dropscope.droplets.appearance import embed
from dropscope.droplets.pipeline import run
from dropscope.io.movie.movie import open_movie
from dropscope.models.model import load_model
from dropscope.simulate.droplets.motion import Chamber, simulate_motion
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.tracks.metrics import attach_truth
from dropscope.train.encoder.contrastive import TEMPERATURE, compute_info_nce
from dropscope.train.encoder.metrics import score_features
from dropscope.train.encoder.networks import PaperEncoder
from dropscope.train.encoder.pairs import mine_pairs
from dropscope.train.encoder.trainer import FINE_TUNING_SETTINGS, train_encoder
from dropscope.train.engine.loop import TrainingSettings


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    chamber = Chamber(width=520, height=400, frames=3, radius=14, motion=0.3, seed=2_000_001)
    truth = simulate_droplets(directory / "movie.tif", DropletSimulation(chamber=chamber))
    return run(directory / "movie.tif", directory / "run"), truth


def test_mined_pairs_share_identity(tracked):
    droplets, identity = tracked[0].droplets, attach_truth(tracked[0].droplets, tracked[1]).to_numpy()
    pairs, occupied = mine_pairs(droplets), mine_pairs(droplets, occupied_only=True)
    assert len(pairs) > 300
    assert np.mean(identity[pairs.earlier] == identity[pairs.later]) > 0.99
    assert 50 < len(occupied) < len(pairs) / 2
    assert (droplets.cells[occupied.later] > 0).all()


def test_mine_pairs_finds_stationary_droplets_without_coincidences():
    table = simulate_motion(Chamber(frames=3, motion=3, still_share=0.4, drift=0))
    unlinked = table.assign(position=0, track=table.index, link_probability=np.nan, at_border=False, giant=False)
    pairs = mine_pairs(unlinked)
    assert len(pairs) > 50
    assert np.mean(table.truth.to_numpy()[pairs.earlier] == table.truth.to_numpy()[pairs.later]) > 0.99


def test_info_nce_is_cross_entropy_without_repeated_negatives():
    features = torch.nn.functional.normalize(torch.randn(1, 6, 2, 4, generator=torch.Generator().manual_seed(0)), dim=3)
    logits, rows = features[0, :, 0] @ features[0, :, 1].T / TEMPERATURE, torch.arange(6)
    expected = sum(torch.nn.functional.cross_entropy(side, rows) for side in (logits, logits.T)) / 2
    assert compute_info_nce(features, rows[None]) == pytest.approx(expected)
    assert compute_info_nce(features[:, [0, 0]], torch.zeros(1, 2)) == 0


def test_score_features_matches_brute_force_and_detects_leakage():
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 100, (120, 2))
    pairs = pd.DataFrame(np.tile(centres, 2), columns=["x", "y", "later_x", "later_y"]).assign(group=0)
    features = rng.normal(size=(120, 1, 5)) + rng.normal(0, 0.5, (120, 2, 5))
    distance = np.linalg.norm(features[:, None, 0] - features[None, :, 1], axis=2)
    rank = (distance < distance.diagonal()[:, None]).sum(axis=1)
    scores = score_features(features, pairs)
    assert (scores["top_1"], scores["top_5"]) == (np.mean(rank < 1), np.mean(rank < 5))
    assert scores["auroc"] == pytest.approx(roc_auc_score(np.eye(120).ravel(), -distance.ravel()), abs=0.015)
    assert scores["leakage"] == pytest.approx(0.5, abs=0.05)
    assert score_features(np.stack([centres, centres], axis=1), pairs)["leakage"] > 0.95
    assert score_features(features * 0, pairs)["top_1"] == 0


@pytest.mark.slow
def test_train_encoder_command_from_scratch(command, tracked, tmp_path):
    movie, output = tracked[0].manifest.movie.path, tmp_path / "own.onnx"
    printed = command("train", "encoder", movie, "-o", output, "--from-scratch", "--steps", 30, "--no-umap")
    model = load_model(output, "encoder")
    assert model.card.scores["trained"]["top_1"] > 0.5
    assert "leakage" in printed
    assert "PCA" in (tmp_path / "own.report.html").read_text(encoding="utf-8")
    with open_movie(movie) as opened:
        assert embed(opened.read(), None, tracked[0].droplets[:5], output).shape == (5, 32)


def test_fine_tuning_starts_from_bundled_encoder(tracked, tmp_path):
    trained = train_encoder(tracked[0].directory, tmp_path / "own.onnx", TrainingSettings(steps=2), umap=False)
    training = trained.model.card.training
    assert (training["steps"], training["learning_rate"]) == (2, FINE_TUNING_SETTINGS.learning_rate)
    assert trained.model.card.input_names == ("brightfield", "stain")
    assert trained.model.card.training["start"] == load_model(None, "encoder").checksum
    assert trained.model.card.scores["trained"]["top_1"] > 0.9


def test_paper_encoder_masks_by_rank():
    network, crops = PaperEncoder().eval(), torch.rand(3, 2, 40, 40)
    prepared = network.prepare(crops)
    assert (prepared > 0).float().mean((0, 2, 3)).tolist() == pytest.approx([0.5, 0.2], abs=0.01)
    assert crops[:, 0][prepared[:, 0] > 0].mean() == pytest.approx(0.25, abs=0.02)
    assert network(crops).shape == (3, 20)


def test_train_encoder_rejects_invalid_input(tmp_path):
    simulate_droplets(tmp_path / "one.tif", DropletSimulation(chamber=Chamber(width=200, height=200, frames=1)))
    for options, message in [
        ({}, r"one\.tif, 0 droplets"),
        ({"architecture": "huge"}, "small, paper"),
        ({"architecture": "paper", "start": load_model(None, "encoder")}, "cannot start"),
    ]:
        with pytest.raises(DropscopeError, match=message):
            train_encoder(tmp_path / "one.tif", tmp_path / "own.onnx", **options)
