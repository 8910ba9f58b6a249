"""Object detection in images: droplets, stained cells inside them, and blobs on a subtracted background.

Interface: `blobs`, `cells`, `stains`,
`droplets.circles`, `droplets.estimation`, `droplets.masks`,
`droplets.metrics`, `droplets.movies`, `droplets.neighbours`, `droplets.network_format`, `droplets.parameters`,
`droplets.quality_control`, `droplets.tables`.
"""
