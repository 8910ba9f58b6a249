"""Growth of cultures in droplets, from their fluorescence or their bright-field texture.

`signal` calls growth and corrects the time series, `fitting` fits the growth curves, and `assay` joins them.
"""
