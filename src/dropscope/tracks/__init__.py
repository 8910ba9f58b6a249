"""Operations on tables of tracks: segments, filters, accuracy metrics and movement. Tables in, tables out.

Interface: `earth_mover`, `filters`, `graph`, `matching`, `metrics`, `movement`, `rows`, `segments` and `validity`.
"""
