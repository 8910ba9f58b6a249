"""Spectral spillover: the fraction of one channel's signal that is also recorded in another.

`matrix` holds the fractions and unmixes measurements, `estimation` measures them in standards and in a movie, and
`assay` chooses the fractions of a run. Everything is linear, so it applies to the table and needs no pixels.
"""
