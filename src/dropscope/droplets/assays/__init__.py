"""Assays: biological results from a linked table of measurements. No pixels are read, except to fit a standard curve.

`analysis.analyse_assays` runs each assay of `registry.ASSAYS` on a shared `table.AssayTable`. To add an assay,
implement `protocol.Assay` in one module and add it to the registry.
"""
