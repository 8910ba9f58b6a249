"""Affinity of secreted antibodies, from a labelled antigen's relocation against the antibody's own.

`curve` holds the mass-action model, `calibration` fits it to reference antibodies, and `assay` applies it to tracks.
"""
