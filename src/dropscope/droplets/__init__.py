"""The main application: from a movie of droplets to tracks and their assay read-out.

`pipeline.run` calls the stages in order: `measure` (detection, appearance and `readout`, frame by frame), `linking`,
`assays`, `quality_control`, then `results` and `report`. `store` holds the run directory, and `live` updates the run
during an acquisition.

Interface: `appearance`, `assays.affinity.calibration`, `assays.secretion`, `columns`, `exclusion`, `experiment.batch`,
`experiment.record`, `experiment.samples`, `gates.evaluation`, `gates.rules`, `gates.tables`, `live.status`,
`live.watching`, `opening`, `pipeline`, `readout.settings`, `report.page`, `report.status`, `results`, `settings`,
`store.corrections`, `store.run_directory`, `summary`.
"""
