"""The beadline secretion assay (DropMap).

Secreted protein recruits a fluorescent probe to a line of magnetic beads. The read-out measures this as relocation: the
line's intensity over the droplet's, which is 1 without protein. For each beadline channel:

1. `assays.relocation` corrects it for spillover and defocus.
2. `significance` tests each droplet against the empty droplets of its frame, and `time_course` each segment's rise.
3. `calls` turns the p-values into positive droplets and secreting tracks, at a false discovery rate.
4. `quality_control` warns where those calls are incomplete or doubtful.
5. `kinetics` converts relocation to concentration and rate, if there is a standard `curve`.
6. `dropmap` adds the published protocol's call and rate.

`cosecretion` then combines the channels. `assay` runs these steps and `declaration` lists their outputs. Standard
curves come from `calibration` and `fitting`.
"""
