"""Barcode dyes: the populations that they mark (`assay`), and the linking errors that they reveal (`link_errors`)."""
