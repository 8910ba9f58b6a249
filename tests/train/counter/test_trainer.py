import cv2
import numpy as np
import pytest

from dropscope.api.counts import count
from dropscope.core.errors import DropscopeError
from dropscope.models.model import load_model
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation
from dropscope.train.counter.trainer import train_counter
from tests.counting.samples import compute_accuracy, render_brightfield, write_crops


@pytest.fixture(scope="module")
def movie():
    return render_brightfield(frames=3)


@pytest.fixture(scope="module")
def field(movie):
    frames, truth = movie
    return frames[0], truth.query("frame == 0")


@pytest.mark.slow
def test_train_counter_learns_labels_from_table(movie, command, tmp_path):
    frames, truth = movie
    (tmp_path / "stills").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / "stills" / f"{index}.png"), frame)
    # Labels that the bundled model would get wrong.
    labels = truth.assign(image=truth.frame, cells=1 - truth.cells.clip(upper=1)).drop(columns="frame")
    labels.to_csv(tmp_path / "labels.csv", index=False)
    model = tmp_path / "counter.onnx"
    options = "--max-cells", 1, "--steps", 40, "--device", "cpu"
    command("train", "counter", tmp_path / "stills", "--labels", tmp_path / "labels.csv", "-o", model, *options)
    assert load_model(model).card.scores["held_out_by"] == "image"
    assert compute_accuracy(count(tmp_path / "stills", labels, model), labels.cells) > 0.9
    assert {path.name for path in tmp_path.glob("counter*")} == {"counter.onnx", "counter.report.html"}


def test_train_counter_takes_labels_from_stained_run(command, tmp_path):
    chamber = Chamber(width=500, height=360, frames=2, motion=0.1)
    truth = simulate_droplets(tmp_path / "movie.tif", DropletSimulation(chamber=chamber, cells=Cells(mean=0.8)))
    command("run", tmp_path / "movie.tif", "-o", tmp_path / "stained")
    model = train_counter(tmp_path / "stained", tmp_path / "counter.onnx", steps=10, device="cpu").model
    assert model.card.scores["held_out_by"] == "track"
    interior = truth.query("22 < x < 478 and 22 < y < 338")
    assert compute_accuracy(count(tmp_path / "movie.tif", interior, model), interior.cells) > 0.88


@pytest.mark.slow
def test_train_counter_accepts_arbitrary_class_directories(field, tmp_path):
    image, truth = field
    write_crops(image, truth, [tmp_path / "crops" / ("full $" if n else "void") for n in truth.cells], 24)
    trained = train_counter(tmp_path / "crops", tmp_path / "counter.onnx", steps=30, device="cpu")
    counts = count(tmp_path / "crops", model=trained.model)
    assert (counts.label == counts.image.str.split("/").str[0]).mean() > 0.9
    assert trained.warnings[0].code == "ungrouped_validation"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (lambda cells: cells * 0, "two classes or more"),
        (lambda cells: (cells.index < 3) * 1, "Too few examples"),
        (lambda cells: cells - 1, "'-1' is not a count"),
        (lambda cells: cells.astype(str).replace("2", "?"), "'.' is not a count"),
        (lambda cells: cells * np.nan, "No droplet .* has a label"),
    ],
)
def test_train_counter_rejects_unusable_labels(movie, tmp_path, cells, message):
    frames, truth = movie
    with pytest.raises(DropscopeError, match=message):
        train_counter(frames, tmp_path / "counter.onnx", labels=truth.assign(cells=cells(truth.cells)))
    assert not any(tmp_path.iterdir())


def test_train_counter_names_unreadable_crop(field, tmp_path):
    image, truth = field
    write_crops(image, truth, [tmp_path / "crops" / str(n) for n in truth.cells], 24)
    (tmp_path / "crops" / "1" / "broken.png").write_bytes(b"not an image")
    with pytest.raises(DropscopeError, match=r"broken\.png"):
        train_counter(tmp_path / "crops", tmp_path / "counter.onnx")
