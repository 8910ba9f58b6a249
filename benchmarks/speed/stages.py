"""Detection and embedding alone, beside the Hough transform and the tracking paper's recipes."""

import numpy as np

from benchmarks.common import Rows, measure_call
from benchmarks.detect import list_methods, render_chamber
from benchmarks.speed.inputs import Inputs
from dropscope.droplets.appearance import embed, make_crop_function
from dropscope.models.card import ModelCard
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import DropletSimulation


def compare_detectors(inputs: Inputs) -> Rows:
    """Measure the megapixels per second of processor time, at three radii."""
    rows: Rows = []
    for radius, side_fraction in (13, 0.35), (22, 0.5), (32, 0.6):
        image, truth = render_chamber(radius, int(side_fraction * inputs.size.side_px))
        methods = list_methods(image, truth, has_paper=radius == 22)
        seconds = {
            name: measure_call(method, 1 if "paper" in name else 2).processor_s for name, method in methods.items()
        }
        rows.append({"Radius, px": radius} | {name: image.size / 1e6 / value for name, value in seconds.items()})
    return rows


def compare_encoders(inputs: Inputs) -> Rows:
    """Measure the droplets per second of processor time, with cropping."""
    # Only this benchmark needs torch, which is slow to import.
    from dropscope.train.encoder.networks import PaperEncoder
    from dropscope.train.engine.export import export_model
    from dropscope.train.engine.loop import TrainingSettings, initialise_torch, predict_in_batches

    side_px = inputs.size.side_px // 4 + 100
    pixels, truth = render_droplets(DropletSimulation(chamber=Chamber(width=side_px, height=side_px, frames=1)))
    initialise_torch(TrainingSettings(device="cpu"))
    network = PaperEncoder()
    path = inputs.create_directory("encoder") / "paper.onnx"
    card = ModelCard(task="encoder", input=network.crop_geometry)
    export_model(network, np.random.default_rng(0).random((2, 2, 40, 40)), card, path)
    images = (*pixels[0], truth)
    methods = {
        "Bundled": lambda: embed(*images),
        "The paper's recipe, exported to ONNX Runtime": lambda: embed(*images, path),
        "The paper's recipe in torch, as the paper runs it": lambda: predict_in_batches(
            network, make_crop_function(*images, **network.crop_geometry)(slice(None))
        ),
    }
    rates = {name: len(truth) / measure_call(method, 2).processor_s for name, method in methods.items()}
    return [
        {"Encoder": name, "Droplets a second": rate, "Bundled is faster by": rates["Bundled"] / rate}
        for name, rate in rates.items()
    ]
