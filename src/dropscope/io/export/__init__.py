"""Writers of track tables in the formats of other programs, one module per format."""
