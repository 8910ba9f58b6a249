"""Per-droplet measurements on the pixels of one frame: stained cells, raw intensities and beadline relocation.

`frame.measure_frame` is the entry point. Everything that needs more than one frame is in `droplets.assays`.
"""
