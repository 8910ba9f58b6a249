"""Data association: which detection in one frame is which in the next. Arrays and tables only, no files or images.

`table.link_rows` is the entry for tables. It runs a `protocol.Linker` on each position: the adaptive linker (droplets,
the default), the sequential linker (swimmers) or the optimal-transport baseline of the droplet-tracking paper.

Interface: `table`, `relink`, `result`, `settings`, `sequential.linker`, `sequential.online`, `sequential.calibration`
and `sequential.neighbours`.
"""
