import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
from dropscope.simulate import camera
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets, simulate_droplets
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import Beadline, Cells, DropletSimulation, Optics, Rim, SecretionChannel

IDEAL_OPTICS = {
    "uneven_light": 0, "seams": 0, "flicker": 0, "bleaching": 0, "dust": 0, "defocus": 0, "dome": 0, "offset": 0,
}  # fmt: skip
NO_CELLS = Cells(mean=0, debris=0)


def make_settings(optics=(), chamber=(), **settings):
    chamber = Chamber(**{"width": 420, "height": 300, "frames": 2, "radius": 16} | dict(chamber))
    return DropletSimulation(chamber=chamber, optics=Optics(**IDEAL_OPTICS | dict(optics)), **settings)


def iterate_discs(image, truth, radius_fraction):
    """Yield each droplet that is fully in view, its pixel values and their complex offsets from its centre."""
    y, x = np.indices(image.shape)
    for droplet in truth.itertuples():
        margin = min(droplet.x, droplet.y, image.shape[1] - 1 - droplet.x, image.shape[0] - 1 - droplet.y)
        if margin > max(radius_fraction, 1) * droplet.radius:
            mask = np.hypot(x - droplet.x, y - droplet.y) < radius_fraction * droplet.radius
            yield droplet, image[mask].astype(float), (x - droplet.x + 1j * (y - droplet.y))[mask]


def test_rim_is_centred_on_true_circle():
    rim = Rim(line=0.3, shade=0, interior=0, halo=0)
    optics = {"ringing": 0, "photons": 50_000}
    motion = pd.DataFrame({"frame": 0, "truth": [0, 1], "x": [60.3, 200.8], "y": [255.6, 90.1], "radius": [16, 21.4]})
    settings = make_settings(optics, {"frames": 1}, rim=rim, beadline=None, cells=NO_CELLS)
    pixels, truth = render_droplets(settings, motion.assign(kind="droplet", fused_into=np.nan))
    for droplet, values, offset in iterate_discs(pixels[0, 0], truth, 1.3):
        darkness = (50_000 - values) * (abs(abs(offset) - droplet.radius) < 3.5)
        assert abs(np.average(offset, weights=darkness)) < 0.1
        assert np.average(abs(offset), weights=darkness) == pytest.approx(droplet.radius, abs=0.1)


def test_noise_has_shot_and_read_variance():
    settings = make_settings({"photons": 900, "read_noise": 40, "offset": 200}, {"packing": 0.001, "frames": 1})
    image = render_droplets(settings)[0][0, 0].astype(float)
    assert np.median(image) == pytest.approx(1100, abs=2)
    assert np.diff(np.quantile(image, [0.1587, 0.8413]))[0] / 2 == pytest.approx(50, rel=0.04)
    assert abs(np.corrcoef(image[:-1].ravel(), image[1:].ravel())[0, 1]) < 0.1


def test_image_is_independent_of_strip_height(monkeypatch):
    settings = make_settings({"softness_px": 0.7, "defocus": 1, "uneven_light": 0.3}, assays=(SecretionChannel(),))
    reference, _ = render_droplets(settings)
    monkeypatch.setattr(camera, "STRIP_ROWS", 37)
    assert abs(render_droplets(settings)[0].astype(int) - reference).max() <= 0.005 * reference.max()


def test_cell_counts_are_poisson_constant_and_match_stain():
    cells = Cells(mean=0.8, stain_spread=0, size_spread=0, mobility=1, on_line=0)
    pixels, truth = render_droplets(make_settings(chamber={"width": 900, "height": 700, "fusion": 0}, cells=cells))
    assert (truth.groupby("truth").cells.nunique() == 1).all()
    assert truth.cells.mean() == pytest.approx(0.8, abs=0.1)
    assert truth.cells.var() == pytest.approx(0.8, abs=0.15)
    samples = [
        (droplet.cells, values.sum())
        for droplet, values, _ in iterate_discs(pixels[1, 1], truth[truth.frame == 1][:120], 1)
    ]
    assert np.corrcoef(np.transpose(samples))[0, 1] > 0.97


@pytest.mark.parametrize("angle", [0, 30, 90])
def test_beadline_orientation_matches_setting(angle):
    pixels, truth = render_droplets(make_settings(beadline=Beadline(angle=angle), cells=NO_CELLS))
    moments = [
        ((values.max() - values) * offset**2).sum()
        for _, values, offset in iterate_discs(pixels[0, 0], truth[:60], 0.8)
    ]
    assert np.angle(sum(moments) * np.exp(-2j * np.radians(angle))) == pytest.approx(0, abs=0.1)


def test_standard_curve_has_saturation_and_hook():
    assay = SecretionChannel(standards_nm=(0, 10, 80, 5000), max_relocation=4, half_saturation_nm=10, hook_nm=500)
    pixels, truth = render_droplets(make_settings(chamber={"radius": 24}, assays=(assay,), cells=NO_CELLS))
    curve = truth.groupby("TRITC_concentration_nm").TRITC_relocation.first()
    assert curve.to_list() == pytest.approx([1, 2.471, 3.299, 1.272], abs=0.001)
    for droplet, values, _ in iterate_discs(pixels[0, 2], truth[truth.frame == 0], 0.85):
        assert np.quantile(values, 0.95) / np.quantile(values, 0.3) == pytest.approx(droplet.TRITC_relocation, rel=0.15)


def test_concentration_conserves_secreted_molecules():
    settings = make_settings(assays=(SecretionChannel(latest_onset=0),), interval_s=600, pixel_size_um=1.5)
    truth = render_droplets(settings)[1].query("frame == 1")
    litres = 4 / 3 * np.pi * (truth.radius * 1.5e-5) ** 3
    molecules = truth.TRITC_concentration_nm * 1e-9 * litres * 6.02214e23
    assert molecules.to_numpy() == pytest.approx(600 * truth.TRITC_rate, rel=1e-4)
    assert truth.secretor.any()
    assert truth.secretor.equals(truth.TRITC_rate > 0)
    assert (truth.cells[truth.secretor] > 0).all()


def test_barcodes_bleach_and_keep_population():
    settings = make_settings({"bleaching": 0.2}, barcodes={"Cy5": (1, 3)}, brightfield=None, stain=None)
    pixels, truth = render_droplets(settings)
    assert (truth.groupby("truth").barcode.nunique() <= 1).all()
    for droplet, values, _ in iterate_discs(pixels[1, 0], truth[truth.frame == 1], 0.7):
        assert values.mean() == pytest.approx(500 * 0.8 * (1, 3)[droplet.barcode], rel=0.12)


def test_fusion_sums_cell_counts_and_bubbles_are_empty():
    truth = render_droplets(make_settings(chamber={"fusion": 0.2, "motion": 0, "bubbles": 1}, cells=Cells(mean=3)))[1]
    pooled = truth.groupby("fused_into").cells.sum()
    assert len(pooled) > 3
    assert truth[truth.frame == 1].set_index("truth").cells[pooled.index].to_list() == pooled.to_list()
    assert truth.cells[truth.kind == "bubble"].to_list() == [0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_sample_simulation_is_deterministic_with_visible_droplets(seed):
    settings = sample_simulation(seed, droplets=40, fluorescence_only=0.3)
    pixels, truth = render_droplets(settings)
    assert np.array_equal(pixels, render_droplets(sample_simulation(seed, droplets=40, fluorescence_only=0.3))[0])
    assert 30 < len(truth) < 100
    assert np.diff(np.quantile(pixels[0, 0], [0.02, 0.98])) > 10


def test_render_droplets_handles_empty_chamber():
    pixels, truth = render_droplets(
        make_settings(chamber={"width": 16, "height": 17, "packing": 0.001}, assays=(SecretionChannel(),))
    )
    assert pixels.shape == (2, 3, 17, 16)
    assert truth.empty


def test_simulate_droplets_writes_pixels_metadata_and_truth(tmp_path):
    settings = make_settings(assays=(SecretionChannel(channel="IFN<γ> & co"),), interval_s=90, pixel_size_um=0.65)  # noqa: RUF001
    pixels, truth = render_droplets(settings)
    pd.testing.assert_frame_equal(simulate_droplets(tmp_path / "a.b.ome.tif", settings), truth)
    assert np.array_equal(tifffile.imread(tmp_path / "a.b.ome.tif"), pixels)
    assert pd.read_csv(tmp_path / "a.b.truth.csv").x.to_numpy() == pytest.approx(truth.x, abs=1e-4)
    with open_movie(tmp_path / "a.b.ome.tif") as movie:
        assert (movie.channels, movie.pixel_size_um, list(movie.times_s())) == (settings.channels, 0.65, [0, 90])


def test_command_options_override_config(command, tmp_path):
    (tmp_path / "scene.toml").write_text("[chamber]\nwidth = 200\nheight = 90\nframes = 5\n[optics]\nbits = 8\n")
    options = "--frames", 1, "--no-stain", "--no-beadline", "--barcode", "A", "--barcode", "B", "--assay", "C"
    command("simulate", "droplets", "-o", tmp_path / "movie.tif", "--config", tmp_path / "scene.toml", *options)
    with open_movie(tmp_path / "movie.tif") as movie:
        assert (movie.frames, movie.width, movie.dtype) == (1, 200, np.uint8)
        assert movie.channels == ("Brightfield", "C", "A", "B")


def test_invalid_requests_raise_without_writing_files(tmp_path):
    (tmp_path / "old.truth.csv").write_text("mine")
    oversized = make_settings(chamber={"width": 50_000, "height": 50_000, "frames": 10_000, "radius": 5000})
    for name, settings, message in [
        ("old.tif", None, "exists"),
        ("a.png", None, "OME-TIFF"),
        ("a.tif", oversized, "GB"),
    ]:
        with pytest.raises(DropscopeError, match=message):
            simulate_droplets(tmp_path / name, settings)
    assert [path.name for path in tmp_path.iterdir()] == ["old.truth.csv"]
    with pytest.raises(DropscopeError, match="own name"):
        make_settings(assays=(SecretionChannel(channel="DAPI"),))
