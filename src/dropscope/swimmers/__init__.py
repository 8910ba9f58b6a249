"""Swimmers in 3D from one camera: detection by motion, tracking, depth from defocus, and behaviour.

Interface: `accuracy`, `dataset`, `imported_tracks`, `metrics`, `pipeline`, `report`, `settings` and `video`.
"""
