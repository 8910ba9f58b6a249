"""Simulated movies with ground truth, for tests, benchmarks and training the bundled models.

Every simulation is a deterministic function of its settings, which include the seed. The bundled weights are
reproducible only while the order of the random draws is unchanged.

Interface: `dispenser`, `droplets.motion`, `droplets.movie`, `droplets.randomisation`, `droplets.reporter_settings`,
`droplets.settings`, `stills.scene`, `swimmers.movie`, `truth`.
"""
