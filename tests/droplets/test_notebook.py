import html
import re

import numpy as np
import pytest

import dropscope
from tests.browser_fixtures import PROBE_CHANNEL


def test_summary_has_results_and_escapes_names(markup_run):
    summary = markup_run._repr_html_()
    counts = markup_run.table("single_cell_secretion").iloc[0]
    assert f"{counts.secretor_count} of {counts.cell_count} single cells" in summary
    assert "<img" not in summary and PROBE_CHANNEL in html.unescape(summary)


def test_track_plots_show_the_tracks_rows(markup_run):
    track = markup_run.tracks.query("frames == 4 and cells == 1").track.iloc[0]
    rows = markup_run.droplets[markup_run.droplets.track == track]
    curves = markup_run.plot_curves(track)
    np.testing.assert_allclose(curves.data[3].y, rows[f"{PROBE_CHANNEL}_relocation"], atol=1e-4)
    assert list(curves.data[3].x) == [0, 30, 60, 90]

    labels, scale_bar = markup_run.plot_filmstrip(track).data
    assert len(labels.text) == 4 * 4
    column_width_um = 2.5 * rows.radius.max() * 1.1 * 100 / 96
    assert np.ptp(scale_bar.x) * column_width_um == pytest.approx(float(scale_bar.text[1].split()[0]), rel=1e-3)
    with pytest.raises(dropscope.DropscopeError, match="no track 99999"):
        markup_run.plot_curves(99999)


def test_every_figure_of_the_report_is_available(markup_run):
    report = (markup_run.directory / "report.html").read_text(encoding="utf-8")
    figures = markup_run.plot_figures()
    assert list(figures) == list(map(html.unescape, re.findall("<h3>([^<]*)</h3>", report)))
    assert sum(figures["Link probabilities"].data[1].y) == markup_run.droplets.link_probability.count()
