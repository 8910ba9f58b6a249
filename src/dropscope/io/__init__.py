"""Reading of movies and tables, and writing of tables and exports.

Interface: `movie.movie`, `movie.info`, `movie.channels`, `movie.directory`, `movie.stills`, `movie.acquisition`,
`tables.files`, `tables.samples`, `tables.tracks`, `export`, `export.excel`, `export.fcs`, `export.geff`,
`export.shapes`, `export.trackmate`.
"""
