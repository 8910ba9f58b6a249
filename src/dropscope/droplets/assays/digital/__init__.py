"""Digital assays, such as digital PCR: the fraction of positive partitions gives a concentration.

`populations` calls the droplets of one image, `visibility` tests whether the negatives were detected, `concentration`
applies Poisson statistics, and `assay` joins them.
"""
