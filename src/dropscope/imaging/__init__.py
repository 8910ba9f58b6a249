"""Pixel operations that several packages share: crops, pyramids, background models and registration.

Coordinates are (x, y) = (column, row) in pixels, with pixel centres at integers.

Interface: `background`, `crops`, `outlines`, `pyramid`, `registration`, `windows`.
"""
