"""Randomised detection tables with known identities, on which the linker's networks are trained.

`sampling` draws a scene from a mixture of motion models: `kinematic` (prescribed displacements), `depinning`
(threshold-driven hard discs) and `granular` (a discrete element model coupled to Darcy flow). `observation` and
`appearance` add the errors of detection and the features of an encoder.

Lengths are in droplet diameters and times in frames. The bundled weights are reproducible only while the order of the
random draws is unchanged.
"""
