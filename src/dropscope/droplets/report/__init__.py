"""The report.html of a droplet run.

`page` assembles the sections that the other modules build from one `context.ReportContext`.
"""
