import numpy as np
import pandas as pd

from dropscope.report.page import Plot, Section, write_page
from dropscope.report.style import create_figure


def test_page_escapes_text_and_formats_numbers(tmp_path):
    figure, _ = create_figure()
    table = pd.DataFrame({"<u>": ["<u>", None], "fraction": [0.12345, np.nan]})
    write_page(tmp_path / "report.html", "<u>", [Section("<u>", ["<u>", table, Plot(figure, '"><u>')])])
    source = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<u>" not in source
    assert ">0.123<" in source
