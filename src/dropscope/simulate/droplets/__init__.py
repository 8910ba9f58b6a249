"""Simulated time-lapse movies of a droplet monolayer.

`motion` moves the droplets; `beads`, `particles` and `chemistry` model their contents; `layers` converts a frame to
drawing primitives; `experiment` steps these through time; and `movie` collects or writes the result.
"""
