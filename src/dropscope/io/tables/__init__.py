"""Table input and output: file formats, column aliases, units and the track files of other programs."""
