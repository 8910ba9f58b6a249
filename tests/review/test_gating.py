"""End-to-end tests of gates and track lists in a browser. Each export is compared with the screen and the tables."""

import re

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from playwright.sync_api import expect

import dropscope
from tests.browser_fixtures import BARCODE_CHANNEL
from tests.review.browser_actions import drag_gate, export_table, fill_field, open_app, press_keys, wait_until_idle

pytestmark = pytest.mark.usefixtures("relink_on_demand")


def select_axes(page, x, y, x_title):
    page.select_option("#gate-y", y)
    page.select_option("#gate-x", x)
    expect(page.locator("#gate-plot .xtitle")).to_contain_text(x_title)


def read_limit(page, label):
    return float(page.input_value(f"[aria-label='{label}']") or "nan")


def test_gates_are_visible_nested_rules(page, viewer, run_directory, markup_run):
    droplets = markup_run.droplets[markup_run.droplets.frame == 3]
    outlines = page.locator("#gate-plot .shapelayer path")
    open_app(page, viewer, "#tab=gate")
    select_axes(page, "x", "", "x (px)")
    drag_gate(page, (0.3, 0.5), (-0.02, 0.5))
    expect(outlines).to_have_count(1)
    page.keyboard.down("Shift")
    drag_gate(page, (0.6, 0.5), (0.8, 0.5))
    page.keyboard.up("Shift")
    expect(outlines).to_have_count(2)
    assert np.isnan(read_limit(page, "x min 1")) and 150 < read_limit(page, "x max 1") < 250
    fill_field(page, "[aria-label='x max 1']", 222.5)
    fill_field(page, "#gate-name", "<b>sides")
    is_member = (droplets.x <= 222.5) | droplets.x.between(read_limit(page, "x min 2"), read_limit(page, "x max 2"))
    sides = droplets[is_member]

    press_keys(page, "ArrowLeft")
    page.reload()
    expect(outlines).to_have_count(2)
    expect(page.locator("#plot-note")).to_have_text(f"{len(droplets)} tracks in frame 3.")
    exported = export_table(page)
    assert set(exported.track) == set(sides.track)
    assert exported.gate[0] == "<b>sides" and exported.gate_rule[0].startswith("[x <= 222.5] or [x >= ")

    press_keys(page, "ArrowRight")
    select_axes(page, "y", "x", "y (px)")
    page.select_option("#gate-shape", "polygon")
    page.wait_for_function("() => document.getElementById('gate-plot').layout?.dragmode === 'lasso'")
    expect(page.locator("#plot-note")).to_have_text(f"{len(sides)} tracks in <b>sides in frame 3.")
    drag_gate(page, (0.02, 0.98), (0.02, 0.02), (0.98, 0.02))
    _, child = dropscope.read_gates(run_directory)
    expected = sides.track[Polygon(child.shapes[0].vertices).contains_points(sides[["y", "x"]])]
    assert child.parent == "<b>sides" and 0.2 < len(expected) / len(sides) < 0.8
    page.check("#log-y")
    wait_until_idle(page)
    expect(outlines).to_have_count(1)
    assert set(export_table(page).track) == set(expected)

    page.select_option("#list-column", "y")
    page.select_option("#list-order", "value ascending")
    ordered = sides[sides.track.isin(expected)].sort_values("y").head(48)
    expect(page.locator("#gallery strong")).to_have_text([str(track) for track in ordered.track])
    shown_values = list(map(float, page.locator("#gallery span").all_text_contents()))
    np.testing.assert_allclose(shown_values, ordered.y, rtol=0.005)
    page.select_option("#list-view", "table")
    page.click("#track-table th:first-child button")
    expect(page.locator("#track-table td:first-child")).to_have_text([str(track) for track in sorted(expected)[:48]])
    page.locator("#track-table td").first.click()
    expect(page.locator("#droplet-title")).to_have_text(f"Track {expected.min()}")


def test_gates_use_category_names_and_follow_corrections(page, viewer, markup_run):
    tracks = markup_run.tracks
    names = [f"{BARCODE_CHANNEL} 0", f"{BARCODE_CHANNEL} 1"]
    open_app(page, viewer, "#tab=gate")
    select_axes(page, "track: population", "", "Population")
    expect(page.locator("#gate-plot .xtick", has_text=BARCODE_CHANNEL)).to_have_text(names)
    drag_gate(page, (0.55, 0.5), (0.95, 0.5))
    expect(page.locator("#gate-shapes label:has(:checked)")).to_have_text(names[1:])
    bright = tracks[tracks.population == names[1]]
    assert set(export_table(page).track) == set(bright.track)

    select_axes(page, "track: cells", "", "Cells")
    drag_gate(page, (0.01, 0.5), (0.5, 0.5))
    fill_field(page, "[aria-label='x max 1']", 0)
    page.check("#log-x")
    empty_tracks = set(bright.track[bright.cells.eq(0).fillna(False)])
    count = len(empty_tracks)
    expect(page.locator("#plot-note")).to_contain_text(
        f"{count} at or below 0 are off the log axis ({count} in the gate)"
    )
    assert set(export_table(page).track) == empty_tracks

    page.locator("#gallery button").first.click()
    expect(page.locator("#droplet")).to_be_visible()
    corrected_track = int(re.search(r"\d+", page.text_content("#droplet-title"))[0])
    press_keys(page, "c", "2")
    page.click("[data-tab=gate]")
    assert set(export_table(page).track) == empty_tracks - {corrected_track}
