"""Killing: the deaths of target cells, by the numbers of effectors and targets in their droplet."""
