"""Simulated bright-field movies of swimming ciliates: 3D trajectories rendered by scalar wave optics."""
