"""What a user does in the review app, for the browser tests."""

import pandas as pd
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def wait_until_idle(page):
    page.wait_for_selector("body[aria-busy=false]")


def open_app(page, viewer, fragment=""):
    page.goto(viewer.url + fragment)
    wait_until_idle(page)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def fill_field(page, selector, text):
    page.fill(selector, str(text))
    press_keys(page, "Enter")


def expect_selection(page, droplet_id):
    expect(page.locator("#droplet")).to_have_attribute("data-id", str(droplet_id))


def locate_pixel(page, frame, x, y):
    """Derive screen coordinates from the displayed tile, which also tests that the overlay is aligned with it."""
    expect(page.locator("#map canvas")).to_have_attribute("data-frame", str(frame))
    tiles = page.locator(f"#map img[src*='/{frame}/0/0/0?']")
    expect(tiles).to_have_count(1)
    tile = tiles.bounding_box()
    zoom = tile["width"] / 512
    return tile["x"] + zoom * (x + 0.5), tile["y"] + zoom * (y + 0.5)


def click_droplet(page, droplet):
    page.mouse.click(*locate_pixel(page, droplet.frame, droplet.x, droplet.y))


def drag_gate(page, *corners):
    """Drag through points, given as fractions of the plot's area from its top left corner."""
    page.locator("#gate-plot").scroll_into_view_if_needed()
    box = page.locator("#gate-plot .nsewdrag").bounding_box()
    for index, (x, y) in enumerate(corners):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        if index == 0:
            page.mouse.down()
    with page.expect_response("**/gates"):
        page.mouse.up()
    wait_until_idle(page)


def download_file(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    wait_until_idle(page)
    return download.value.path()


def export_table(page, kind="tracks"):
    """Export the listed tracks, and verify that the file has as many as the screen states."""
    page.select_option("#export-kind", kind)
    table = pd.read_csv(download_file(page, "[data-export=csv]"))
    expect(page.locator("#list-title")).to_contain_text(f"{table.track.nunique():,} track")
    if "gate" in table:
        expect(page.locator("#gate-tree .current")).to_contain_text(f"{table.gate[0]}{table.track.nunique():,} of ")
    return table
