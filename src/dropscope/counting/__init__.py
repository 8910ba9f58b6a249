"""Label-free cell counts: a classifier on bright-field crops of droplets, and pooling along tracks.

Interface: `counts`, `crops`, `loading`, `pooling`.
"""
