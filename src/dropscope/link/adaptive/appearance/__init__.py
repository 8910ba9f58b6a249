"""The evidence for a link from what an object keeps between frames, as log likelihood ratios fitted to the movie.

Appearance features are prepared once (`normalisation`, `spatial_bias`). Each round then fits a similarity score to the
confident links (`model`) and converts it to a likelihood ratio for each frame pair (`likelihood_ratio`). `attributes`
gives the ratios of radius and cell count, and `permutation` has the tests that use appearance without any links.
"""
