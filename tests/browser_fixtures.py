"""Fixtures that the tests of the report and of the review app share: Chromium, and runs with markup and with plugs."""

import shutil

import cv2
import numpy as np
import pytest
import tifffile

import dropscope

# Channel names that a page, a template or a spreadsheet could interpret as code.
PROBE_CHANNEL = "<img src=x onerror=\"document.title='run'\">"
BARCODE_CHANNEL = "=1+1 </script> {{ 2 }}"


@pytest.fixture(scope="session")
def markup_movie(tmp_path_factory):
    from dropscope.simulate.droplets.motion import Chamber
    from dropscope.simulate.droplets.movie import simulate_droplets
    from dropscope.simulate.droplets.settings import Cells, DropletSimulation, SecretionChannel

    simulation = DropletSimulation(
        chamber=Chamber(width=701, height=420, frames=4, radius=18, motion=0.1, fusion=0),
        cells=Cells(mean=0.5),
        assays=(SecretionChannel(channel=PROBE_CHANNEL, rate=60),),
        barcodes={BARCODE_CHANNEL: (0.5, 2.0)},
    )
    path = tmp_path_factory.mktemp("movie") / "chamber.ome.tif"
    simulate_droplets(path, simulation)
    return path


@pytest.fixture(scope="session")
def markup_settings():
    curve = {"channel": PROBE_CHANNEL, "blank": 1, "span": 3, "half_nm": 10, "highest_nm": 100}
    return dropscope.RunSettings().with_changes(
        readout={"beadline": [PROBE_CHANNEL], "barcode": [BARCODE_CHANNEL]}, assay={"curves": [curve]}
    )


@pytest.fixture(scope="session")
def markup_run(markup_movie, markup_settings, tmp_path_factory):
    """The run of `markup_movie`. Tests must not modify it."""
    return dropscope.run(markup_movie, tmp_path_factory.mktemp("markup") / "run", markup_settings)


@pytest.fixture(scope="session")
def plug_labels():
    """A label image of 18 ellipses, with semi-axes of 42 and 12 px."""
    labels = np.zeros((200, 330), np.uint16)
    for index in range(18):
        cv2.ellipse(labels, (60 + index % 3 * 100, 22 + index // 3 * 30), (42, 12), 0, 0, 360, index + 1, -1)
    return labels


@pytest.fixture(scope="session")
def plug_run(plug_labels, tmp_path_factory):
    """A run of two equal frames, with `plug_labels` as its masks. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("plugs")
    pixels = np.stack([200 - 50 * (plug_labels > 0), 100 + 50 * plug_labels]).astype(np.uint16)
    metadata = {"axes": "TCYX", "Channel": {"Name": ["BF", "GFP"]}, "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(directory / "plugs.ome.tif", np.stack([pixels] * 2), metadata=metadata)
    tifffile.imwrite(directory / "labels.tif", np.stack([plug_labels] * 2), metadata={"axes": "TYX"})
    settings = dropscope.RunSettings(masks=directory / "labels.tif", stain="none")
    return dropscope.run(directory / "plugs.ome.tif", directory / "run", settings)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A browser tab that fails its test on any script error or Content Security Policy violation."""
    errors = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(90_000)  # The linters may share the cores.
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", record_policy_violation)
        yield tab
    assert not errors
