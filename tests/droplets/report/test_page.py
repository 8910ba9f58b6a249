import html
import json
import re
import shutil
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import tifffile
from scipy.stats import binomtest

import dropscope
from dropscope.io.movie.movie import Movie
from dropscope.tracks.validity import is_valid_droplet
from tests.browser_fixtures import BARCODE_CHANNEL, PROBE_CHANNEL

A4_TEXT_WIDTH_PX = 703  # 186 mm


def read_report(run_directory):
    return (run_directory / "report.html").read_text(encoding="utf-8")


def list_notices(run_directory):
    """List the (level, text) of each notice."""
    notices = re.findall(r'<p class="notice (\w+)">(.*?)</p>', read_report(run_directory))
    return [(level, html.unescape(text)) for level, text in notices]


def join_warnings(run_directory):
    return " ".join(text for level, text in list_notices(run_directory) if level == "warning")


def parse_headlines(run_directory):
    """Map each key figure's label to its value and detail, in the page's order."""
    items = re.findall(r'<dt>(.*?)</dt><dd>(.*?)</dd>(?:<dd class="detail">(.*?)</dd>)?', read_report(run_directory))
    return {html.unescape(label): (html.unescape(value), html.unescape(detail)) for value, label, detail in items}


def parse_charts(run_directory):
    matches = re.findall(r'<h3>([^<]*)</h3>\s*<div class="chart" data-chart="([^"]*)"', read_report(run_directory))
    return {html.unescape(title): json.loads(html.unescape(spec)) for title, spec in matches}


@pytest.fixture(scope="module")
def pixels(markup_movie):
    return tifffile.imread(markup_movie)[:, :2, :300, :400]


def run_pipeline(pixels, tmp_path, axes="TCYX", **metadata):
    channels = ("Brightfield", "DAPI")[: pixels.shape[-3]]
    return dropscope.run(Movie.from_array(pixels, axes, channels=channels, **metadata), tmp_path / "run").directory


def test_report_renders_offline_and_exports_figures(page, markup_run):
    path = markup_run.directory / "report.html"
    assert path.stat().st_size < 10e6
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_function("() => [...document.querySelectorAll('.chart')].every((c) => c.querySelector('svg'))")
    titles = page.locator("h3").all_text_contents()
    expected = {
        "Detected droplets",
        "Droplet size",
        "Occupancy",
        "Movement in each interval",
        "Flow map",
        "Confident tracks",
    }
    expected |= {
        "Link probabilities",
        "Error in each interval",
        f"{PROBE_CHANNEL} secretion",
        f"{BARCODE_CHANNEL} along tracks",
    }
    assert {*expected, f"{PROBE_CHANNEL} secretion rates"} <= set(titles)

    figure = page.locator("figure").nth(titles.index(f"{PROBE_CHANNEL} secretion"))
    with page.expect_download() as download:
        figure.get_by_text("SVG").click()
    assert f"{PROBE_CHANNEL} relocation (ratio)" in list(ElementTree.parse(download.value.path()).getroot().itertext())
    with page.expect_download() as download:
        page.locator("figure").nth(titles.index("Confident tracks")).get_by_text("SVG").click()
    text = " ".join(ElementTree.parse(download.value.path()).getroot().itertext())
    assert "Confident tracks (Brightfield, DAPI)" in text and "50 µm" in text
    assert "DAPI" in download.value.suggested_filename
    with page.expect_download() as download:
        page.locator("figure").nth(titles.index("Detected droplets")).get_by_text("PNG").click()
    image = cv2.imread(str(download.value.path()))
    assert image.shape[1] > 3000 and np.mean(image < 250) > 0.3
    assert page.title() == "chamber.ome.tif"
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def test_report_prints_on_a4_without_clipping(page, markup_run):
    page.set_viewport_size({"width": 1920, "height": 1000})
    page.goto((markup_run.directory / "report.html").as_uri())
    page.wait_for_function("() => [...document.querySelectorAll('.chart')].every((c) => c.querySelector('svg'))")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH_PX, "height": 1000})
    overflowing = page.evaluate(
        """() => [...document.querySelectorAll("table, figure, .chart text")].filter((element) => {
          const box = element.getBoundingClientRect();
          const limit = (element.parentElement.closest("figure") ?? document.body).getBoundingClientRect();
          const excess = Math.max(box.right - limit.right, limit.left - box.left, box.bottom - limit.bottom);
          return box.width > 0 && excess > 1;
        }).map((element) => element.textContent)"""
    )
    assert overflowing == []
    assert page.locator("details:not([open])").count() == 0


def test_report_leads_with_results_that_match_the_tables(markup_run):
    headlines = parse_headlines(markup_run.directory)
    cells = markup_run.tracks[markup_run.tracks.in_denominator]
    calls = cells[f"{PROBE_CHANNEL}_secretor"].dropna()
    label, (value, detail) = next(iter(headlines.items()))
    assert label == f"{PROBE_CHANNEL}: Secretors"
    assert detail.startswith(f"{calls.sum()} of {len(calls)} single cells; 95% CI")
    interval = binomtest(calls.sum(), len(calls)).proportion_ci(method="wilson")
    percentages = list(map(float, re.findall(r"([\d.]+)%", f"{value} {detail.partition('CI')[2]}")))
    assert percentages == pytest.approx([100 * calls.mean(), 100 * interval.low, 100 * interval.high], abs=0.51)
    assert set(re.findall(r"(\d+) secretors and", read_report(markup_run.directory))) == {str(calls.sum())}
    by_population = re.findall(r"<td>(\d+) of (\d+): ", read_report(markup_run.directory))
    assert np.array(by_population, int).sum(axis=0).tolist() == [calls.sum(), len(calls)]

    rates = cells[f"{PROBE_CHANNEL}_rate_per_s"].dropna()
    value, detail = headlines[f"{PROBE_CHANNEL}: Median secretion rate (molecules/s)"]
    assert float(value) == pytest.approx(rates.median(), rel=0.005) and detail.startswith(f"{len(rates)} tracks")


def test_tracking_figures_match_droplet_table(markup_run):
    table = markup_run.droplets
    spans = table.groupby("track").frame.agg(["min", "max"])
    headlines = parse_headlines(markup_run.directory)
    value, detail = headlines["tracked from start to end"]
    assert int(value) == ((spans["min"] == 0) & (spans["max"] == 3)).sum()
    assert detail.endswith(f"first frame's {(table.frame == 0).sum()}")
    assert headlines["expected wrong links"][1].startswith(f"of {table.link_probability.count()} links")
    assert not join_warnings(markup_run.directory)
    assert "Other faults would go unnoticed" in read_report(markup_run.directory)

    charts = parse_charts(markup_run.directory)
    accepted_counts = charts["Link probabilities"][0][1]["y"]
    assert sum(accepted_counts) == table.link_probability.count()
    later = table[is_valid_droplet(table) & (table.frame > 0)]
    occupied, empty = charts["Linking of occupied and empty droplets"][0]
    for trace, rows in (occupied, later[later.cells_consensus > 0]), (empty, later[later.cells_consensus == 0]):
        assert trace["y"] == pytest.approx(100 * rows.link_probability.notna().groupby(rows.frame).mean().to_numpy())
    verified = charts["Error against probability"][0][0]
    verifiable_count = table.barcode_jump[table.link_probability >= 0.99].count()
    assert verified["x"][-1].endswith(f"<br>{verifiable_count} of {sum(accepted_counts[-2:])} links")
    assert min(verified["error_y"]["array"]) > 0
    sizes = charts["Droplet size"][0][0]
    assert np.average(sizes["x"], weights=sizes["y"]) == pytest.approx(2 * 18 * 1.1, rel=0.03)


def test_gate_counts_are_reported(markup_run, tmp_path):
    run_directory = shutil.copytree(markup_run.directory, tmp_path / "run")
    gate = dropscope.Gate(name="<b>", x="track: cells", shapes=[{"x": {"min": 1}}])
    dropscope.write_gates([gate], run_directory)
    dropscope.report_run(run_directory)
    cells = re.findall("<td[^>]*>(.*?)</td>", read_report(run_directory))
    tracks = markup_run.tracks
    assert (cells[0], cells[2], cells[3]) == ("&lt;b&gt;", str((tracks.cells >= 1).sum()), str(len(tracks)))


def test_flow_map_arrows_match_translation(pixels, tmp_path):
    translated = np.stack([pixels[0, :, 8:, :-3], pixels[0, :, :-8, 3:]])  # 8 px down and 3 px left
    arrows = parse_charts(run_pipeline(translated, tmp_path))["Flow map"][0][1]
    dx, dy = (np.nanmedian(np.diff(np.array(arrows[axis], float).reshape(-1, 6))[:, 0]) for axis in "xy")
    assert dy > 0 and dx / dy == pytest.approx(-3 / 8, abs=0.05)


def test_notices_equal_run_warnings(pixels, tmp_path):
    degraded = np.concatenate([pixels, pixels[-1:]])
    degraded[1, 0] = cv2.GaussianBlur(degraded[1, 0], (0, 0), 2.5)
    degraded[3, 0] = 1000
    degraded[0, 1, :150] = 65535
    run_directory = run_pipeline(degraded, tmp_path, times_s=[0, 60, 120, 180, 420])
    assert list_notices(run_directory) == [
        (item.severity, item.text) for item in dropscope.open_run(run_directory).warnings
    ]
    text = join_warnings(run_directory)
    assert "Focus was lost in frame 1." in text
    assert "No droplets were found in frame 3" in text
    assert "the interval before frame 4" in text
    assert "DAPI saturates" in text


def test_single_frame_without_stain(pixels, tmp_path):
    run_directory = run_pipeline(pixels[:1, :1], tmp_path)
    assert "but not tracked" in read_report(run_directory)
    assert any(level == "note" and "no cell stain" in text for level, text in list_notices(run_directory))
    assert "Detected droplets" in parse_charts(run_directory) and "Flow map" not in parse_charts(run_directory)
    assert not re.search("heavy motion|wrong links|<h2>(Tracking|Filmstrips)", read_report(run_directory))


def test_no_droplets(tmp_path):
    run_directory = run_pipeline(np.full((2, 1, 60, 90), 7, np.uint8), tmp_path)
    assert "No droplets were found" in join_warnings(run_directory)
    assert list(parse_charts(run_directory)) == ["Detected droplets"]


def test_multiple_positions_with_blank_first_position(pixels, tmp_path):
    run_directory = run_pipeline(np.stack([np.zeros_like(pixels[:2]), pixels[:2]]), tmp_path, "PTCYX")
    assert "0 of position 0" in join_warnings(run_directory)
    assert "Position 1 is shown" in read_report(run_directory) and "Confident tracks" in parse_charts(run_directory)


def test_image_directory_with_different_sizes(pixels, tmp_path):
    (tmp_path / "stills").mkdir()
    for index, size in enumerate([300, 200, 40]):
        tifffile.imwrite(tmp_path / "stills" / f"{index}.tif", pixels[index, 0, :size, :size])
    assert "Detected droplets" in parse_charts(dropscope.run(tmp_path / "stills", tmp_path / "run").directory)


def test_missing_movie_omits_only_images(markup_run, markup_movie, command, tmp_path):
    run_directory = shutil.copytree(markup_run.directory, tmp_path / "run")
    manifest = json.loads((run_directory / "run.json").read_text(encoding="utf-8"))
    manifest["movie"]["path"] = str(tmp_path / "gone.tif")
    (run_directory / "run.json").write_text(json.dumps(manifest))
    original = read_report(run_directory)
    with pytest.raises(dropscope.DropscopeError, match=r"`movie`.*was kept, since it has images"):
        command("report", run_directory)
    assert read_report(run_directory) == original
    command("report", run_directory, "--overwrite")
    assert "--movie" in read_report(run_directory)
    assert "Occupancy" in parse_charts(run_directory) and "Detected droplets" not in parse_charts(run_directory)
    command("report", run_directory, "--movie", markup_movie)
    assert "Detected droplets" in parse_charts(run_directory)
