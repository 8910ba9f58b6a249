"""The app on a run that follows an acquisition."""

from contextlib import ExitStack

import tifffile
from playwright.sync_api import expect

import dropscope
from tests.review.browser_actions import open_app


def test_open_app_follows_new_frames(page, markup_run, tmp_path):
    with markup_run.open_movie() as movie:
        images = [movie.read(frame, 0)[:240, :320] for frame in range(3)]
    (tmp_path / "images").mkdir()
    for frame in (0, 1):
        tifffile.imwrite(tmp_path / f"images/t{frame}.tif", images[frame])

    with ExitStack() as resources:

        def check_app(run):
            if run.manifest.movie.info["frames"] == 3:
                expect(page.locator("#time")).to_have_js_property("value", "Frame 2", timeout=30_000)
                raise KeyboardInterrupt
            open_app(page, resources.enter_context(dropscope.view(run.directory)))
            expect(page.locator("#time")).to_have_js_property("value", "Frame 1")
            tifffile.imwrite(tmp_path / "images/t2.tif", images[2])

        finished = dropscope.watch(tmp_path / "images", tmp_path / "run", timeout_s=60, on_update=check_app)
        assert page.request.get(page.url.partition("#")[0] + "frame/0/2").ok
    assert set(finished.droplets.frame) == {0, 1, 2}
