"""The run directory: its manifest and tables, the stage cache, and the corrections."""
