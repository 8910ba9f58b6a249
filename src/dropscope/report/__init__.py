"""Self-contained HTML pages, and the charts, plots and movie images that they and the review app show.

Interface: `chart`, `display`, `images`, `intervals`, `page`, `style`.
"""
