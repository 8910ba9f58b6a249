"""End-to-end tests of finding, inspecting and correcting droplets in a browser."""

import shutil
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

import dropscope
from dropscope.droplets.exclusion import read_regions
from dropscope.droplets.store.corrections import read_corrections, resolve_corrections
from tests.browser_fixtures import BARCODE_CHANNEL, PROBE_CHANNEL
from tests.review.browser_actions import (
    click_droplet,
    download_file,
    expect_selection,
    export_table,
    fill_field,
    locate_pixel,
    open_app,
    press_keys,
    wait_until_idle,
)


def export_all(page, kind):
    page.click("[data-tab=tracks]")
    return export_table(page, kind)


def test_plug_is_selected_at_its_end_and_ringed_by_its_outline(page, plug_run, tmp_path):
    plug = plug_run.droplets.query("frame == 1").iloc[10]
    with dropscope.view(shutil.copytree(plug_run.directory, tmp_path / "run")) as viewer:
        open_app(page, viewer)
        page.mouse.click(*locate_pixel(page, 1, plug.x + 1.6 * plug.radius, plug.y))
        expect_selection(page, plug.name)
        box = page.locator(".selection-ring").last.bounding_box()
        assert box["width"] > 2.5 * box["height"]


def test_edits_apply_to_shown_frame_and_keep_track_numbers(page, viewer, run_directory, track_pair, markup_run):
    track_a, track_b = track_pair
    before = markup_run.droplets
    open_app(page, viewer)
    click_droplet(page, before.loc[track_a[3]])
    expect_selection(page, track_a[3])
    expect(page.locator("#filmstrip img")).to_have_count(4 * 4)
    expect(page.locator("#filmstrip th").nth(3)).to_have_text(PROBE_CHANNEL)
    expect(page.locator("#time-series .point")).to_have_count(4)

    press_keys(page, "ArrowLeft", "x")
    expect(page.locator("#message")).to_have_text(f"Saved the cut of track {before.track[track_a[0]]} in frame 2.")
    press_keys(page, *str(before.track[track_b[0]]))  # Digits go to the search field.
    assert len(read_corrections(run_directory)) == 1
    press_keys(page, "Enter")
    expect_selection(page, track_b[2])
    page.uncheck("#whole-track")
    press_keys(page, "ArrowLeft", "c", "7")
    expect(page.locator("#filmstrip tr:last-child td.current")).to_have_text("7✓")
    page.reload()
    expect_selection(page, track_b[1])

    after = export_all(page, "droplets")
    assert after.index[after.track != before.track].tolist() == track_a[2:]
    assert after.index[after.cells_corrected].tolist() == after.index[after.cells == 7].tolist() == [track_b[1]]
    counts = [tracks.set_index("track").cells for tracks in (markup_run.tracks, export_table(page))]
    assert counts[0][before.track[track_b[0]]] == counts[1][before.track[track_b[0]]]
    assert pd.read_csv(download_file(page, "#labels")).cells.tolist() == [7]

    page.evaluate(f"location.hash = 'frame=3&track={after.track[track_a[3]]}'")
    expect_selection(page, track_a[3])
    wait_until_idle(page)
    press_keys(page, "r")
    click_droplet(page, before.loc[track_b[2]])
    expect(page.locator("#candidates .current")).to_contain_text("you: true")
    after = export_all(page, "droplets")
    assert after.track[track_a[3]] == before.track[track_b[0]]
    assert page.title() == "run · dropscope"


@pytest.mark.usefixtures("relink_on_demand")  # Relinking would replace these probabilities.
def test_keyboard_review_verifies_only_shown_links(page, run_directory, track_pair):
    track_a, track_b = track_pair
    probabilities = {track_a[1]: 0.52, track_b[3]: 0.6, track_a[2]: 0.7, track_b[2]: 0.8}
    table = pd.read_parquet(run_directory / "droplets.parquet")
    table["link_probability"] = table.link_probability.where(table.link_probability.isna(), 1.0)
    table.loc[list(probabilities), "link_probability"] = list(probabilities.values())
    table.to_parquet(run_directory / "droplets.parquet")
    candidates = pd.DataFrame(
        {"row": [track_a[2], track_a[2]], "previous_row": [track_a[1], track_b[1]], "probability": [0.7, 0.3]}
    )
    candidates.to_parquet(run_directory / "tables" / "candidates.parquet")

    with dropscope.view(run_directory) as viewer:
        open_app(page, viewer)
        for key, row in zip("nfztx", [track_a[1], track_b[3], track_a[1], track_b[3], track_a[2]], strict=True):
            press_keys(page, key)
            expect_selection(page, row)
            if key == "z":
                expect(page.locator("#message")).to_contain_text("Undid the verdict 'false' on the link to track")
        verdicts = {(track_a[0], track_a[1]): "true", (-1, track_b[3]): "false"}

        press_keys(page, "ArrowDown", "s")
        verdicts[track_b[1], track_a[2]] = "true"
        assert resolve_corrections(run_directory, table).verdicts == verdicts
        expect_selection(page, track_b[2])
        assert f"thumbnail/{track_a[1]}?" in page.get_attribute("#candidates .current img", "src")
        press_keys(page, "u")
        assert resolve_corrections(run_directory, table).verdicts == verdicts | {(track_a[1], track_b[2]): "unsure"}
        exported = export_all(page, "droplets")
    assert set(exported.index[exported.review.astype(str).str.lower() == "true"]) == {track_a[1], track_a[2]}


@pytest.mark.usefixtures("relink_on_demand")
def test_detection_edits_reach_export_and_can_be_undone(page, viewer, track_pair, markup_run):
    before = markup_run.droplets
    removed, replaced = (before.loc[track[3]] for track in track_pair)
    open_app(page, viewer)
    page.click("#display summary")
    for droplet in (removed, replaced):
        click_droplet(page, droplet)
        expect_selection(page, droplet.name)
        press_keys(page, "d")
        expect(page.locator("#droplet")).to_be_hidden()
    press_keys(page, "a")
    click_droplet(page, replaced)
    expect(page.locator("#status")).to_contain_text("3 corrections")
    press_keys(page, "e")
    for x, y in [(50, 150), (200, 150), (200, 300), (50, 300), (50, 150)]:
        page.mouse.click(*locate_pixel(page, 3, x, y))
    expect(page.locator("#map .region")).to_have_count(1)

    after = export_all(page, "droplets")
    assert len(after) == len(before) - 1
    (added,) = after[after.added].itertuples()
    assert (added.frame, added.track) == (3, replaced.track)
    assert (added.x, added.y) == pytest.approx((replaced.x, replaced.y), abs=1.5)
    assert after.excluded[after.x.between(52, 198) & after.y.between(152, 298)].all()
    assert after.excluded.any() and (after.x.between(48, 202) & after.y.between(148, 302))[after.excluded].all()
    (region,) = read_regions(download_file(page, "#save-regions"))
    assert region.vertices[2] == pytest.approx((200, 300), abs=2)
    click_droplet(page, replaced)
    expect(page.locator("#droplet-subtitle")).to_contain_text("added by you")

    for _ in range(4):
        page.keyboard.press("z")  # Without waiting: no undo may be dropped.
    expect(page.locator("#status")).to_contain_text("No corrections")
    wait_until_idle(page)
    restored = export_all(page, "droplets")
    assert restored.track.tolist() == before.track.tolist() and not restored.excluded.any()


def test_view_follows_track_and_all_positions_are_exported(page, long_run, tmp_path):
    droplets = long_run.droplets
    spans = droplets[droplets.position == 0].groupby("track").frame.agg(["min", "size"])
    track = droplets[droplets.track == spans.index[spans["size"] == 15][0]]
    late_track = spans["min"].idxmax()
    with dropscope.view(shutil.copytree(long_run.directory, tmp_path / "run")) as viewer:
        open_app(page, viewer, f"#position=0&frame=0&track={track.track.iat[0]}")
        page.evaluate("import('./app/map.js').then(({ map }) => void map.setZoom(4, { animate: false }))")
        press_keys(page, *["ArrowRight"] * 14)
        expect_selection(page, track.index[14])
        expect(page.locator("#filmstrip tr:first-child td.current")).to_have_text("14")
        ring, view = page.locator(".selection-ring").last.bounding_box(), page.locator("#map").bounding_box()
        centre = (ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
        assert centre == pytest.approx(locate_pixel(page, 14, track.x.iat[14], track.y.iat[14]), abs=3)
        assert abs(centre[0] - view["x"] - view["width"] / 2) < view["width"] / 4
        assert abs(centre[1] - view["y"] - view["height"] / 2) < view["height"] / 4

        page.fill("#frame", "0")
        fill_field(page, "#find", late_track)
        press_keys(page, "ArrowLeft", "x")
        expect(page.locator("#absence-note")).to_contain_text(f"Track {late_track} has no droplet in frame")
        expect(page.locator(".selection-ring")).to_have_count(0)
        expect(page.locator("#status")).to_have_text("No corrections")

        gate = dropscope.Gate(name="left", x="x", shapes=[{"x": {"max": 150}}], frame=4, position=0)
        dropscope.write_gates([gate], tmp_path / "run")
        page.goto("about:blank")
        open_app(page, viewer, "#gate=left&tab=gate")
        expected = droplets[(droplets.frame == 4) & (droplets.x <= 150)]
        assert set(export_table(page).track) == set(expected.track[expected.position == 0])
        page.check("#all-positions")
        wait_until_idle(page)
        assert set(export_table(page).track) == set(expected.track)


def test_display_controls_and_expired_tab(page, run_directory):
    with dropscope.view(run_directory) as viewer:
        open_app(page, viewer)
        page.select_option("#colour", "population")
        expect(page.locator("#legend span")).to_have_text([f"{BARCODE_CHANNEL} 0", f"{BARCODE_CHANNEL} 1"])
        expect(page.locator("#colour optgroup[label='Detection, per frame'] [value=radius]")).to_have_text(
            "Radius (px)"
        )
        for selector, time in [("#colour", "Frame 2 · 60 min"), (".contrast input >> nth=0", "Frame 1 · 30 min")]:
            page.focus(selector)
            press_keys(page, "ArrowLeft", "c")
            expect(page.locator("#time")).to_have_text(time)
        expect(page.locator("#colour")).to_have_value("population")
        with page.expect_response(lambda response: "tile/0/1/" in response.url and "%5B3%2C" in response.url) as tile:
            page.get_by_label(BARCODE_CHANNEL, exact=True).check()
        assert tile.value.ok

        field = "[aria-label='DAPI high']"
        default_value = page.input_value(field)
        fill_field(page, field, 54321)
        with page.expect_request(lambda request: "tile/" in request.url and "54321" in request.url):
            page.reload()
        expect(page.locator(field)).to_have_value("54321")
        page.click("#reset-contrast")
        expect(page.locator(field)).to_have_value(default_value)
        wait_until_idle(page)
    with dropscope.view(run_directory, port=urlsplit(viewer.url).port):
        press_keys(page, "n")
        expect(page.locator("#message")).to_contain_text("It expires when dropscope restarts")
        assert "<" not in page.text_content("#message")
